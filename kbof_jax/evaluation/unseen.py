"""Keeping the pictures that a model was trained on out of its scores."""

import numpy as np
from jaxtyping import Bool

from kbof_jax.datasets.records import Dataset
from kbof_jax.media.marks import recognise, split_marks
from kbof_jax.weights.model_info import ModelInfo


def trained_on(info: ModelInfo, dataset: Dataset) -> Bool[np.ndarray, " p"]:
    """Which of the data set's inspected pictures the model has learned from."""
    return recognise((picture.mark for picture in dataset.pictures), split_marks(info.training_pictures))


def is_all_seen(dataset: Dataset, seen: Bool[np.ndarray, " p"]) -> bool:
    """Whether leaving those out would leave nothing to score, or in unlabelled data nothing to predict."""
    labelled = dataset.labelled_pictures
    return bool(seen.any() and (seen[labelled] if len(labelled) else seen).all())


def leave_out(dataset: Dataset, seen: Bool[np.ndarray, " p"]) -> tuple[Dataset, Bool[np.ndarray, " p"]]:
    """The data set without those pictures and with a note that says so, and which pictures it keeps.

    Scoring a model on nothing but its training pictures can only be meant as a check of its fit, so they then stay.
    """
    if not seen.any():
        return dataset, ~seen
    if is_all_seen(dataset, seen):
        note = "The model was trained on all of these pictures, so the scores show its fit, not its accuracy."
        return dataset.with_notes(note), np.ones_like(seen)
    note = f"Left out {seen.sum()} of {len(seen)} pictures, because the model was trained on them."
    return dataset.select_pictures(~seen).with_notes(note), ~seen
