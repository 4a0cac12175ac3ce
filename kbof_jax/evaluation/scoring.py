"""Scores together with the protocol that gave them."""

from typing import Any, NamedTuple

import numpy as np

from kbof_jax.datasets.coco_results import Predictions, certain_predictions
from kbof_jax.datasets.mpii_results import keypoints_by_person
from kbof_jax.datasets.records import Dataset
from kbof_jax.metrics.coco import MOST_POSES, PCK_THRESHOLD, most_subjects, score
from kbof_jax.metrics.outcomes import Outcomes, Pairing, interval
from kbof_jax.metrics.pckh import PCKH_THRESHOLD, score_pckh

METRICS_FILE = "metrics.json"
FEWEST_PICTURES = 20  # for an interval: that of fewer is much too narrow

_HEADLINES = ("AP", "AP50", "AP75", "APM", "APL", "AR", "PCK", "PCKh", "PCKh@0.1")
_SELF_SCORED_PICTURES = 1000


class Evaluation(NamedTuple):
    dataset: Dataset  # which the predictions' pictures count in
    predictions: Predictions
    metrics: dict[str, Any]  # as `metrics.json` holds them; only the protocol where the data has no labels
    scored: Dataset  # without the pictures that were left out
    outcomes: Outcomes | None
    pairing: Pairing | None


def score_predictions(predictions: Predictions, dataset: Dataset, protocol: dict[str, Any]) -> Evaluation:
    notes = list(dataset.notes)
    scores, outcomes, pairing = _measure(predictions, dataset) if dataset.labels.scored.any() else ({}, None, None)
    if outcomes:
        resampled = outcomes.resampled_scores() if len(dataset.labelled_pictures) >= FEWEST_PICTURES else {}
        scores["intervals"] = {name: interval(own) for name, own in resampled.items() if own.ndim == 1}
    if dataset.has_head_sizes:
        rules: dict[str, Any] = {"pckh_threshold": PCKH_THRESHOLD}
    else:
        rules = {"sigmas": list(dataset.skeleton.sigmas), "pck_threshold": PCK_THRESHOLD}
        if (most := most_subjects(dataset)) > MOST_POSES:
            notes.append(f"AP and AR count {MOST_POSES} poses a picture, but one has {most} subjects. PCK counts all.")
    facts = {
        "data": dataset.name,
        "data_fingerprint": dataset.fingerprint(),
        "images": len(dataset.pictures),
        "subjects": int(dataset.labels.scored.sum()),
        "predictions": len(predictions.poses),
    }
    metrics = scores | {"protocol": protocol | facts | rules | {"notes": notes}}
    return Evaluation(dataset, predictions, metrics, dataset, outcomes, pairing)


def score_labels(dataset: Dataset) -> dict[str, Any]:
    """The metrics of a model that predicts the labels. Of large data, it takes evenly spaced pictures."""
    labelled, chosen = dataset.labelled_pictures, np.zeros(len(dataset.pictures), bool)
    chosen[labelled[:: len(labelled) // _SELF_SCORED_PICTURES + 1]] = True
    dataset = dataset.select_pictures(chosen)
    rows = dataset.labels if dataset.has_head_sizes else dataset.subjects
    return _measure(certain_predictions(rows.keypoints, rows), dataset)[0]


def headlines(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: metrics[name] for name in _HEADLINES if metrics.get(name) is not None}


def rank(metrics: dict[str, Any]) -> float:
    """The main score in 0..1. It counts to three places, as the tiny AP of a young model is noise."""
    return round(metrics["AP"] if "AP" in metrics else (metrics["PCKh"] or 0) / 100, 3)


def summarise(metrics: dict[str, Any]) -> str:
    if not headlines(metrics):
        return f"{what_was_scored(metrics)}."
    ranges = {name: f" (95 %: {low:.3f} to {high:.3f})" for name, (low, high) in metrics.get("intervals", {}).items()}
    lines = ["  ".join(f"{name} {value:.3f}{ranges.get(name, '')}" for name, value in headlines(metrics).items())]
    if parts := metrics.get("PCKh_per_part"):
        lines.append("  ".join(f"{name.title()} {value:.2f}" for name, value in parts.items() if value is not None))
    return "\n".join([*lines, f"({what_was_scored(metrics)})"])


def what_was_scored(metrics: dict[str, Any]) -> str:
    protocol = metrics["protocol"]
    if not headlines(metrics):
        return f"{protocol['data']} has no labelled keypoints, so there is no score"
    boxes = f"boxes: {protocol['boxes']}, flip test {'on' if protocol['flip_test'] else 'off'}"
    how = boxes if protocol["boxes"] else "predictions scored as they stand"
    if metrics.get("intervals") == {}:
        how += "; too few pictures for an interval"
    return f"{protocol['subjects']} subjects in {protocol['images']} pictures of {protocol['data']}; {how}"


def _measure(predictions: Predictions, dataset: Dataset) -> tuple[dict[str, Any], Outcomes, Pairing]:
    if dataset.has_head_sizes:
        return score_pckh(keypoints_by_person(predictions, dataset), dataset)
    return score(predictions, dataset)
