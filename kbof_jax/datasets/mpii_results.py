"""MPII's results: one pose for each labelled person, in the labels' order."""

from pathlib import Path

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import replacing
from kbof_jax.datasets.coco_results import Predictions, certain_predictions
from kbof_jax.datasets.readers.mpii import FIRST_PIXEL, read_mat
from kbof_jax.datasets.records import Dataset

_KEY = "preds"


def read_mat_predictions(path: Path, dataset: Dataset) -> Predictions:
    if dataset.format != "MPII":
        raise UserError(f"{path} is a results file for MPII, but {dataset.name} is not MPII. Give COCO results.")
    labels = dataset.labels
    (points,) = read_mat(path, {_KEY: labels.keypoints.shape}, f"Use results made for {dataset.name}.")
    if not np.isfinite(points).all():
        raise UserError(f"{path}: person {np.argwhere(~np.isfinite(points))[0, 0]} is not finite. Predict every joint.")
    return certain_predictions(points - FIRST_PIXEL, labels)


def write_mat_predictions(path: Path, predictions: Predictions, dataset: Dataset) -> None:
    from scipy.io import savemat

    with replacing(path, "wb") as file:
        savemat(file, {_KEY: keypoints_by_person(predictions, dataset) + FIRST_PIXEL})


def keypoints_by_person(predictions: Predictions, dataset: Dataset) -> np.ndarray:
    """A picture's first pose is for its first person, and so on."""
    theirs, ours = (np.argsort(rows.pictures, kind="stable") for rows in (predictions, dataset.labels))
    if not np.array_equal(predictions.pictures[theirs], dataset.labels.pictures[ours]):
        raise UserError(
            f"{dataset.name} is scored person by person, but the {len(theirs)} poses are not one for each of its "
            f"{len(ours)} people. Give a pose for each, in the labels' order."
        )
    return predictions.poses.keypoints[theirs][np.argsort(ours)]
