"""Scores together with the protocol that gave them."""

from typing import Any, NamedTuple

from kbof_jax.datasets.coco_results import Predictions
from kbof_jax.datasets.records import Dataset
from kbof_jax.metrics.coco import PCK_THRESHOLD, score

METRICS_FILE = "metrics.json"


class Evaluation(NamedTuple):
    dataset: Dataset  # as it was scored, which is what the predictions' pictures count in
    predictions: Predictions
    metrics: dict[str, Any]  # as `metrics.json` holds them; only the protocol where the data has no labels


def score_predictions(predictions: Predictions, dataset: Dataset, protocol: dict[str, Any]) -> Evaluation:
    scores = score(predictions, dataset) if dataset.labels.scored.any() else {}
    facts = {
        "data": dataset.name,
        "data_fingerprint": dataset.fingerprint(),
        "images": len(dataset.pictures),
        "subjects": int(dataset.labels.scored.sum()),
        "predictions": len(predictions.poses),
        "sigmas": list(dataset.skeleton.sigmas),
        "pck_threshold": PCK_THRESHOLD,
        "notes": list(dataset.notes),
    }
    return Evaluation(dataset, predictions, scores | {"protocol": protocol | facts})


def summarise(metrics: dict[str, Any]) -> str:
    protocol = metrics["protocol"]
    if "AP" not in metrics:
        return f"{protocol['data']} has no labelled keypoints, so there is no score."
    names = ("AP", "AP50", "AP75", "APM", "APL", "AR", "PCK")
    scores = "  ".join(f"{name} {metrics[name]:.3f}" for name in names if metrics[name] is not None)
    boxes = f"boxes: {protocol['boxes']}, flip test {'on' if protocol['flip_test'] else 'off'}"
    how = boxes if protocol["boxes"] else "predictions scored as they stand"
    return f"{scores}\n({protocol['subjects']} subjects in {protocol['images']} pictures of {protocol['data']}; {how})"
