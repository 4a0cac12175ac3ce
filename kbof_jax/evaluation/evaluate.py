"""The protocols of COCO and MPII."""

from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np
from tqdm import tqdm

from kbof_jax.core import hosts
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.joint_names import are_only_numbers, match_joints
from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.datasets.coco_results import Detections, Predictions, joint_boxes, select_pictures
from kbof_jax.datasets.records import Dataset, Labels
from kbof_jax.evaluation.scoring import Evaluation, score_predictions
from kbof_jax.evaluation.unseen import leave_out, trained_on
from kbof_jax.inference.bottom_up import BottomUp
from kbof_jax.inference.detector import Detector
from kbof_jax.inference.predictor import Predictor
from kbof_jax.inference.top_down import TopDown
from kbof_jax.media.images import read_picture


def evaluate_model(
    predictor: Predictor,
    dataset: Dataset,
    boxes: Detections | Detector | None = None,
    box_source: str = "labels",
    flip_test: bool = True,
    keep_trained_on: bool = False,
) -> Evaluation:
    """Predict a pose in every box, by default the labels', and score those of pictures that the model has not seen."""
    unseen, kept = leave_out(dataset, trained_on(predictor.info, dataset) & (not keep_trained_on))
    protocol: dict[str, Any] = {
        "boxes": box_source,
        "flip_test": flip_test and predictor.info.can_flip,
        "decoder": predictor.decoder,
        "precision": predictor.route.precision,
        "left_out_as_trained_on": None if keep_trained_on else int((~kept).sum()),
    }
    if isinstance(predictor, BottomUp):
        protocol |= {"boxes": "none", "input_size": list(predictor.info.input_size)}
        return score_predictions(_predict_everyone(predictor, unseen, flip_test), unseen, protocol)
    if dataset.format == "MPII":  # its results have a row for every person, so none is left out or suppressed there
        predictions = _predict(predictor, dataset, _label_boxes(dataset.labels), flip_test, suppress=False)
        evaluation = score_predictions(select_pictures(predictions, kept), unseen, protocol)
        return evaluation._replace(dataset=dataset, predictions=predictions)

    if isinstance(boxes, Detector):
        detections = _detect(boxes, unseen)
        protocol |= {"detector": asdict(boxes.settings), "detector_precision": boxes.precision}
    elif boxes is None:
        detections = _label_boxes(unseen.subjects)
    else:
        detections = select_pictures(boxes, kept)
    return score_predictions(_predict(predictor, unseen, detections, flip_test, suppress=True), unseen, protocol)


def joint_order(skeleton: Skeleton, dataset: Dataset) -> list[int]:
    """For each joint of the labels, the model's joint of that name."""
    joints = dataset.skeleton.joints
    matches = match_joints(joints, skeleton.joints)
    if missing := [name for index, name in enumerate(joints) if index not in matches]:
        unnamed = are_only_numbers(joints) or are_only_numbers(skeleton.joints)
        raise UserError(
            f"{dataset.name} has joints that the model does not predict: {first_few(missing)}. Use a model trained on "
            f"this skeleton{', or name the joints as the model does with --skeleton' * unnamed}."
        )
    return list(matches.values())


def _label_boxes(labels: Labels) -> Detections:
    return Detections(labels.pictures, labels.boxes, np.ones(len(labels)), labels.categories)


def _detect(detector: Detector, dataset: Dataset) -> Detections:
    pictures = dataset.pictures[hosts.share(len(dataset.pictures))]
    bar = tqdm(pictures, desc="Detecting", unit="picture", leave=False, disable=None)
    own = [list(detector.find_people(read_picture(picture))) for picture in bar]
    boxes, scores = zip(*chain(*hosts.gather(f"detecting in {len(dataset.pictures)} pictures", own)), strict=True)
    indices = np.repeat(np.arange(len(scores)), [len(own) for own in scores])
    return Detections(indices, np.concatenate(boxes), np.concatenate(scores), np.zeros_like(indices))


def _predict(predictor: TopDown, dataset: Dataset, boxes: Detections, flip_test: bool, suppress: bool) -> Predictions:
    found, kept = _predict_on_all_hosts(predictor, dataset, boxes, flip_test), np.arange(len(boxes.pictures))
    if suppress:  # among the poses of one picture and category
        groups = boxes.pictures * len(dataset.category_ids) + boxes.categories
        kept = np.argsort(groups, kind="stable")
        each = np.split(kept, np.flatnonzero(np.diff(groups[kept])) + 1)
        kept = np.concatenate([rows[predictor.distinct(found[rows])] for rows in each])
    poses = _as_written(found[kept], joint_order(predictor.info.skeleton, dataset))
    return Predictions(boxes.pictures[kept], poses, boxes.categories[kept])


def _predict_everyone(predictor: BottomUp, dataset: Dataset, flip_test: bool) -> Predictions:
    """Every picture counts, as those with nobody in them can give false poses."""
    own = predictor.predict_files(dataset.pictures[hosts.share(len(dataset.pictures))], flip_test)
    shares = hosts.gather(f"predicting {len(dataset.pictures)} pictures", [vars(poses) for poses in own])
    each = [Poses(**parts) for parts in chain(*shares)]
    pictures = np.repeat(np.arange(len(each)), [len(poses) for poses in each])
    poses = _as_written(Poses.joined(each), joint_order(predictor.info.skeleton, dataset))
    return Predictions(pictures, poses, np.zeros_like(pictures))


def _as_written(found: Poses, order: list[int]) -> Poses:
    """Rounded as the results file is, so that scoring that file gives the same figures."""
    keypoints = found.keypoints[:, order].round(3)
    return Poses(keypoints, found.keypoint_scores[:, order].round(4), found.scores.round(6), joint_boxes(keypoints))


def _predict_on_all_hosts(predictor: TopDown, dataset: Dataset, boxes: Detections, flip_test: bool) -> Poses:
    """Each host takes its share of the boxes, with no padding and no overlap, and all get every pose."""
    own = hosts.share(len(boxes.pictures))
    pictures = [dataset.pictures[index] for index in boxes.pictures[own]]
    found = predictor.predict_files(pictures, boxes.boxes[own], boxes.scores[own], flip_test)
    shares = hosts.gather(f"predicting {len(boxes.pictures)} poses", vars(found))
    return Poses.joined([Poses(**share) for share in shares])
