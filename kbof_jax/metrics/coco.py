"""COCO's keypoint scores by pycocotools, and PCK over the poses that it pairs with the labels."""

import io
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from kbof_jax.datasets.coco_results import Predictions
from kbof_jax.datasets.records import HIDDEN, UNLABELLED, VISIBLE, Dataset, Labels
from kbof_jax.metrics.outcomes import Outcomes, Pairing, joint_outcomes

PCK_THRESHOLD = 0.1  # of the labelled box's longer side
MOST_POSES = 20  # that AP and AR count in one picture

_SUMMARY = ("AP", "AP50", "AP75", "APM", "APL", "AR")


def score(predictions: Predictions, dataset: Dataset) -> tuple[dict[str, Any], Outcomes, Pairing]:
    """Scores in 0..1. A score is None where the labels hold nothing that it could measure."""
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_truth(dataset), _results(predictions, dataset), "keypoints")
        evaluation.params.kpt_oks_sigmas = np.array(dataset.skeleton.sigmas)
        evaluation.params.maxDets = sorted({MOST_POSES, max(MOST_POSES, most_subjects(dataset))})  # more, for PCK alone
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    summary = {
        name: float(value) if value >= 0 else None for name, value in zip(_SUMMARY, evaluation.stats, strict=False)
    }

    labels = dataset.labels
    pairing = _pair(evaluation, predictions, dataset)
    errors = np.linalg.norm(pairing.keypoints - labels.keypoints, axis=-1)
    hits = errors <= PCK_THRESHOLD * labels.boxes[:, 2:].max(axis=1, keepdims=True)
    counted = (labels.flags > UNLABELLED) & labels.scored[:, None]
    scores = summary | {
        "PCK": share(hits, counted),
        "PCK_visible": share(hits, counted & (labels.flags == VISIBLE)),
        "PCK_hidden": share(hits, counted & (labels.flags == HIDDEN)),
        "PCK_per_joint": {name: share(hits[:, j], counted[:, j]) for j, name in enumerate(dataset.skeleton.joints)},
    }
    of_joints = joint_outcomes(hits, counted, np.ones(hits.shape[1], bool), labels.pictures, len(dataset.pictures))
    return scores, _with_matches(of_joints, evaluation, dataset), pairing


def most_subjects(dataset: Dataset) -> int:
    """In any one picture."""
    return int(np.bincount(dataset.labels.pictures[dataset.labels.scored], minlength=1).max())


def share(hits: np.ndarray, counted: np.ndarray) -> float | None:
    return float(hits[counted].mean()) if counted.any() else None


def _pair(evaluation: COCOeval, predictions: Predictions, dataset: Dataset) -> Pairing:
    """Within a picture, labels and poses pair up in falling order of OKS."""
    labels, scored = dataset.labels, dataset.labels.scored
    pairing = Pairing(np.full(labels.keypoints.shape, np.nan), np.zeros(len(labels)))
    for (image, category), similarity in evaluation.ious.items():
        if not len(similarity):
            continue
        rows = np.array(evaluation.cocoGt.getAnnIds(image, category)) - 1
        poses = np.array(evaluation.cocoDt.getAnnIds(image, category)) - 1
        poses = poses[np.argsort(-predictions.poses.scores[poses], kind="stable")]  # the order of `similarity`
        similarity = np.where(scored[rows], similarity, -1.0)
        while similarity.max() >= 0:
            pose, label = np.unravel_index(similarity.argmax(), similarity.shape)
            pairing.keypoints[rows[label]] = predictions.poses.keypoints[poses[pose]]
            pairing.closeness[rows[label]] = similarity[pose, label]
            similarity[pose], similarity[:, label] = -1, -1
    return pairing


def _with_matches(outcomes: Outcomes, evaluation: COCOeval, dataset: Dataset) -> Outcomes:
    """What pycocotools made of each pose, for subjects of all sizes."""
    subjects = np.zeros((len(dataset.category_ids), len(dataset.pictures)), np.int32)
    places, scores, matched, ignored = [], [], [], []
    for own in evaluation.evalImgs:
        if own and own["aRng"] == evaluation.params.areaRng[0]:
            place, best = (own["category_id"] - 1, own["image_id"] - 1), slice(MOST_POSES)
            subjects[place] = np.count_nonzero(own["gtIgnore"] == 0)
            scores += own["dtScores"][best]
            places += [place] * len(own["dtScores"][best])
            matched.append(own["dtMatches"][:, best] > 0)
            ignored.append(own["dtIgnore"][:, best].astype(bool))
    order = np.argsort(-np.array(scores), kind="stable")
    categories, pictures = np.array(places, np.int32).reshape(-1, 2)[order].T
    is_matched, counts = np.hstack(matched)[:, order], ~np.hstack(ignored)[:, order]
    matches = {"is_true": is_matched & counts, "is_false": ~is_matched & counts}
    return replace(outcomes, subjects=subjects, pose_pictures=pictures, pose_categories=categories, **matches)


def _truth(dataset: Dataset) -> COCO:
    labels = dataset.labels
    triples = np.concatenate([labels.keypoints, labels.flags[..., None]], axis=-1)
    annotations = [
        {"keypoints": keypoints.ravel(), "num_keypoints": int(flags.any()), "bbox": box, "area": area, "iscrowd": crowd}
        for keypoints, flags, box, area, crowd in zip(
            triples, labels.flags, labels.boxes, labels.areas, labels.crowds.astype(int), strict=True
        )
    ]
    return _index(annotations, labels, dataset)


def _results(predictions: Predictions, dataset: Dataset) -> COCO:
    poses = predictions.poses
    triples = np.concatenate([poses.keypoints, poses.keypoint_scores[..., None]], axis=-1)
    annotations = [
        {"keypoints": keypoints.ravel(), "score": pose_score, "area": box[2] * box[3]}
        for keypoints, pose_score, box in zip(triples, poses.scores, poses.boxes, strict=True)
    ]
    return _index(annotations, predictions, dataset)


def _index(annotations: list[dict[str, Any]], rows: Labels | Predictions, dataset: Dataset) -> COCO:
    """Number everything afresh from 1: pycocotools never matches id 0, and mistakes repeated ids."""
    index, placed = COCO(), zip(annotations, rows.pictures, rows.categories, strict=True)
    index.dataset = {
        "images": [{"id": number + 1} for number in range(len(dataset.pictures))],
        "categories": [{"id": number + 1} for number in range(len(dataset.category_ids))],
        "annotations": [
            annotation | {"id": number + 1, "image_id": int(picture) + 1, "category_id": int(category) + 1}
            for number, (annotation, picture, category) in enumerate(placed)
        ],
    }
    index.createIndex()
    return index
