"""The COCO protocol for top-down models."""

from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from kbof_jax.core.crop import box_windows, window_areas
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import Skeleton, canonical_name
from kbof_jax.datasets.coco_results import Detections, Predictions, joint_boxes
from kbof_jax.datasets.records import Dataset
from kbof_jax.evaluation.report import Evaluation, score_predictions
from kbof_jax.inference.detector import Detector
from kbof_jax.inference.top_down import TopDown
from kbof_jax.media.images import read_picture
from kbof_jax.metrics.suppression import suppress_duplicates


def label_boxes(dataset: Dataset) -> Detections:
    return Detections(dataset.subjects.pictures, dataset.subjects.boxes, np.ones(len(dataset.subjects)))


def detected_boxes(detector: Detector, dataset: Dataset) -> Detections:
    pictures = tqdm(dataset.pictures, desc="Detecting", unit="picture", leave=False, disable=None)
    boxes, scores = zip(*(detector.find_people(read_picture(picture)) for picture in pictures), strict=True)
    indices = np.repeat(np.arange(len(scores)), [len(own) for own in scores])
    return Detections(indices, np.concatenate(boxes), np.concatenate(scores))


def evaluate_model(
    predictor: TopDown, dataset: Dataset, detections: Detections, box_source: str, flip_test: bool = True
) -> Evaluation:
    """Predict a pose in every box, drop the duplicates in each picture, and score the rest."""
    order = joint_order(predictor.info.skeleton, dataset)
    pictures = [dataset.pictures[index] for index in detections.pictures]
    found = predictor.predict_files(pictures, detections.boxes, detections.scores, flip_test)
    # Rounded as the results file is, so that scoring that file gives the same figures.
    keypoints = found.keypoints[:, order].round(3)
    poses = Poses(keypoints, found.keypoint_scores[:, order].round(4), found.scores.round(6), found.boxes)

    areas = window_areas(box_windows(detections.boxes, predictor.info.input_size))
    kept: list[int] = []
    for rows in np.split(np.arange(len(poses)), np.flatnonzero(np.diff(detections.pictures)) + 1):
        kept += rows[suppress_duplicates(poses[rows], areas[rows], dataset.skeleton.sigmas)].tolist()
    predictions = Predictions(detections.pictures[kept], replace(poses, boxes=joint_boxes(keypoints))[kept])
    protocol: dict[str, Any] = {
        "boxes": box_source,
        "flip_test": flip_test and predictor.can_flip,
        "decoder": predictor.decoder,
        "precision": predictor.arithmetic.operands,
    }
    return score_predictions(predictions, dataset, protocol)


def joint_order(skeleton: Skeleton, dataset: Dataset) -> list[int]:
    """For each joint of the labels, the model's joint of that name."""
    known = {canonical_name(name): index for index, name in enumerate(skeleton.joints)}
    missing = [name for name in dataset.skeleton.joints if canonical_name(name) not in known]
    if missing:
        raise UserError(
            f"{dataset.name} has joints that the model does not predict: {first_few(missing)}. "
            "Use a model trained on this skeleton."
        )
    if skeleton.joints == dataset.skeleton.joints:
        return list(range(len(skeleton.joints)))
    return [known[canonical_name(name)] for name in dataset.skeleton.joints]
