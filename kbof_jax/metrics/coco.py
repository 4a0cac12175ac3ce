"""COCO's keypoint scores by pycocotools, and PCK over the poses that it pairs with the labels."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from kbof_jax.datasets.coco_results import Predictions
from kbof_jax.datasets.records import HIDDEN, UNLABELLED, VISIBLE, Dataset, Labels

PCK_THRESHOLD = 0.1  # of the labelled box's longer side
MOST_POSES = 20  # that AP and AR count in one picture

_SUMMARY = ("AP", "AP50", "AP75", "APM", "APL", "AR")


def score(predictions: Predictions, dataset: Dataset) -> dict[str, Any]:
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
    hits = _hits(evaluation, predictions, dataset)
    counted = (labels.flags > UNLABELLED) & labels.scored[:, None]
    return summary | {
        "PCK": share(hits, counted),
        "PCK_visible": share(hits, counted & (labels.flags == VISIBLE)),
        "PCK_hidden": share(hits, counted & (labels.flags == HIDDEN)),
        "PCK_per_joint": {name: share(hits[:, j], counted[:, j]) for j, name in enumerate(dataset.skeleton.joints)},
    }


def most_subjects(dataset: Dataset) -> int:
    """In any one picture."""
    return int(np.bincount(dataset.labels.pictures[dataset.labels.scored], minlength=1).max())


def share(hits: np.ndarray, counted: np.ndarray) -> float | None:
    return float(hits[counted].mean()) if counted.any() else None


def _hits(evaluation: COCOeval, predictions: Predictions, dataset: Dataset) -> np.ndarray:
    """Which labelled joints were found. Within a picture, labels and poses pair up in falling order of OKS."""
    labels, scored = dataset.labels, dataset.labels.scored
    hits = np.zeros(labels.flags.shape, bool)
    for (image, category), similarity in evaluation.ious.items():
        if not len(similarity):
            continue
        rows = np.array(evaluation.cocoGt.getAnnIds(image, category)) - 1
        poses = np.array(evaluation.cocoDt.getAnnIds(image, category)) - 1
        poses = poses[np.argsort(-predictions.poses.scores[poses], kind="stable")]  # the order of `similarity`
        similarity = np.where(scored[rows], similarity, -1.0)
        while similarity.max() >= 0:
            pose, label = np.unravel_index(similarity.argmax(), similarity.shape)
            similarity[pose], similarity[:, label] = -1, -1
            row = rows[label]
            errors = np.linalg.norm(predictions.poses.keypoints[poses[pose]] - labels.keypoints[row], axis=-1)
            hits[row] = errors <= PCK_THRESHOLD * labels.boxes[row, 2:].max()
    return hits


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
