"""Opening and checking a run's data. `kbof check` and `kbof train` both go through here."""

from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.core.errors import amount, first_few
from kbof_jax.datasets.label_checks import check_overlap
from kbof_jax.datasets.picture_checks import check_pictures
from kbof_jax.datasets.records import Dataset
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_training, read_for_training
from kbof_jax.evaluation.scoring import rank, score_labels
from kbof_jax.metrics.coco import MOST_POSES
from kbof_jax.training.settings import Settings

Pair = tuple[Dataset, Dataset]  # for training and for validation

_FEW_SUBJECTS = 50
_SMALL_IN_PICTURE = 0.5  # of its longer side


def open_data(data: Path, settings: Settings) -> Pair:
    return check_splits(read_splits(data, settings), settings)[0]


def read_splits(data: Path, settings: Settings) -> list[Dataset]:
    images, skeleton = (Path(path) if path else None for path in (settings.images, settings.skeleton))
    return read_for_training(Source(data, images, skeleton, settings.category))


def check_splits(stated: list[Dataset], settings: Settings) -> tuple[Pair, dict[str, Any]]:
    """Raises where training cannot go ahead, and adds a note where it would disappoint.

    With the splits come the validation labels' scores against themselves.
    """
    training, validation = open_for_training(stated, settings.seed)
    if settings.model.mode == "bottom_up":  # it is scored on pictures without a subject too
        validation = check_pictures(validation, np.arange(len(validation.pictures)))
    if len(training.subjects) < _FEW_SUBJECTS:
        training = training.with_notes(
            f"This is very little data: {amount(len(training.subjects), 'subject')} to train on and "
            f"{len(validation.subjects)} to validate. Expect a poor model and a noisy score."
        )
    if never := np.array(training.skeleton.joints)[~training.subjects.flags.any(axis=0)].tolist():
        training = training.with_notes(f"No subject has these joints labelled, so none is learned: {first_few(never)}.")
    sides = training.subjects.boxes[:, 2:].max(axis=1) / training.picture_sizes[training.subjects.pictures].max(axis=1)
    if settings.model.mode == "top_down" and not training.skeleton.is_human and np.median(sides) < _SMALL_IN_PICTURE:
        training = training.with_notes(
            f"A typical subject spans {np.median(sides):.0%} of its picture, and only people can be detected, so "
            "`kbof predict` will need --boxes FILE, or pictures cropped to one subject. A model of "
            "--config bottom_up needs neither."
        )
    if shared := check_overlap(training, validation):
        validation = validation.with_notes(f"{shared} validation pictures are also training pictures.")
    if (best := rank(own_scores := score_labels(validation))) < 1:
        validation = validation.with_notes(
            f"The validation labels score only AP {best:.3f} against themselves, and so will the best model. AP misses "
            f"subjects that get no crop, and those beyond {MOST_POSES} in a picture."
        )
    return (training, validation), own_scores


def notes_of(splits: Pair) -> list[str]:
    """Each note once, under its split's name. Two parts of one file are told apart where their notes differ."""
    training, validation = splits
    one_file = training.name == validation.name
    own = [note for note in validation.notes if not (one_file and note in training.notes)]
    name = f"{validation.name} (held out)" if one_file else validation.name
    return [f"{training.name}: {note}" for note in training.notes] + [f"{name}: {note}" for note in own]
