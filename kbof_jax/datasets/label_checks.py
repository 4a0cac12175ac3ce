"""Faults in labels that parse well, and would train for hours to a score of 0."""

import numpy as np

from kbof_jax.core.crop import BOX_PADDING
from kbof_jax.core.errors import UserError
from kbof_jax.datasets.records import UNLABELLED, Dataset, Labels
from kbof_jax.media.marks import recognise

_MOST = 0.5
_USUAL = 0.03  # of joints; in COCO a box holds only what is seen, and about 1 % of the joints lie far outside it
_LEAST_SIDE = 8  # pixels
_PLAUSIBLE_AREAS = (0.01, 4.0)  # as shares of the box


def check_labels(dataset: Dataset, refuse: bool = True) -> Dataset:
    """Note labels that are wrong in part, and `refuse` those that mostly are. The pictures have been opened."""
    labels = dataset.labels[dataset.labels.scored]
    labelled, sizes = labels.flags > UNLABELLED, dataset.picture_sizes[labels.pictures]
    off_picture = labelled & ((labels.keypoints < -1) | (labels.keypoints > sizes[:, None])).any(axis=-1)
    centres, reach = labels.boxes[:, :2] + labels.boxes[:, 2:] / 2, BOX_PADDING * labels.boxes[:, 2:].max(axis=1) / 2
    off_crop = labelled & (np.abs(labels.keypoints - centres[:, None]).max(axis=-1) > reach[:, None])

    def example(faulty: np.ndarray) -> str:
        return dataset.pictures[labels.pictures[faulty.nonzero()[0][0]]].path.name

    grave = {
        "most joints lie within the first pixel. Give them in pixels, not in shares of the picture": (
            (labels.keypoints.max(axis=(1, 2)) <= 1).mean() > _MOST
        ),
        "most joints lie outside their picture. Use the pictures at the size that was labelled": (
            off_picture[labelled].mean() > _MOST
        ),
        "the boxes seem to be two corners. Write each bbox as x, y, width and height": (
            dataset.format == "COCO" and _are_corners(labels, sizes)
        ),
        "most joints lie outside their box. Correct the boxes, or remove them to have them derived": (
            off_crop[labelled].mean() > _MOST
        ),
    }
    if fault := next((f"{text}." for text, found in grave.items() if found), None):
        if refuse:
            raise UserError(f"{dataset.name}: {fault}")
        return dataset.with_notes(f"The scores mean little, as {fault}")

    off_crop &= off_crop[labelled].mean() > _USUAL
    at_origin = labelled & ~labels.keypoints.any(axis=-1)
    counts = {
        "labelled joints lie outside their picture": off_picture,
        "labelled joints lie so far outside their box that its crop may miss them": off_crop,
        "labelled joints lie at exactly 0, 0, and should have flag 0 if they are missing": at_origin,
        "annotations repeat another": _repeats(labels),
        f"annotations have a box under {_LEAST_SIDE} pixels": labels.boxes[:, 2:].max(axis=1) < _LEAST_SIDE,
    }
    notes = [f"{found.sum()} {what} (first in {example(found)})." for what, found in counts.items() if found.any()]
    share = np.median(labels.areas / labels.boxes[:, 2:].prod(axis=1))
    if not _PLAUSIBLE_AREAS[0] <= share <= _PLAUSIBLE_AREAS[1]:
        notes.append(f"A typical area is {share:.2g} of its box, so AP, which measures in it, will mislead. Read PCK.")
    return dataset.with_notes(*notes)


def check_overlap(training: Dataset, validation: Dataset) -> int:
    """How many validation pictures train too. If all do, but with other labels, they are probably namesakes."""
    marks = [training.pictures[index].mark for index in training.labelled_pictures]
    shared = recognise((validation.pictures[index].mark for index in validation.labelled_pictures), marks)
    ours, theirs = (split.subjects.keypoints.sum(axis=(1, 2)) for split in (training, validation))
    if shared.all() and not np.isin(theirs, ours).any():
        raise UserError(
            f"Every picture of {validation.name}, such as {validation.pictures[validation.labelled_pictures[0]].path}, "
            f"is one of {training.name} with other labels. If the splits' pictures only share names, put them in "
            "folders named train and val. Otherwise split the data by picture."
        )
    return int(shared.sum())


def _are_corners(labels: Labels, sizes: np.ndarray) -> bool:
    """Whether the joints fit x1, y1, x2, y2, while as x, y, width and height the boxes reach far beyond them."""
    start, last, labelled = labels.boxes[:, :2], labels.boxes[:, 2:], labels.flags[..., None] > UNLABELLED
    farthest = labels.keypoints.max(axis=1, where=labelled, initial=-np.inf)
    fit = (last > start).all() and (farthest <= last + 0.05 * (last - start)).all(axis=1).mean() > 0.9
    return bool(fit and (start + last > 1.05 * sizes).any(axis=1).mean() > 0.2)


def _repeats(labels: Labels) -> np.ndarray:
    rows = np.column_stack([labels.pictures, labels.categories, labels.keypoints.reshape(len(labels), -1)])
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(row.tobytes(), index) != index for index, row in enumerate(rows)])
