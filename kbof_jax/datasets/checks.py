"""What must hold of a data set before anything is compiled for it."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.images import Header, Picture, inspect_images


def check_pictures(dataset: Dataset, needed: np.ndarray) -> Dataset:
    """Open the pictures with these indices, and return the data set with what their files say about them."""
    indices = np.unique(needed).tolist()
    pictures = list(dataset.pictures)
    faults = defaultdict(list)
    for index, header in zip(indices, inspect_images([pictures[index].path for index in indices]), strict=True):
        checked = header if isinstance(header, str) else _match_size(pictures[index], header)
        if isinstance(checked, str):
            faults[checked].append(pictures[index].path)
        else:
            pictures[index] = checked
    if faults:
        listed = "; ".join(f"{len(paths)} {fault} ({first_few(paths)})" for fault, paths in faults.items())
        raise UserError(
            f"{dataset.name} names pictures that cannot be used: {listed}. "
            "Give their folder as --images, restore them, or remove them from the labels."
        )
    return replace(dataset, pictures=tuple(pictures))


def check_subjects(dataset: Dataset) -> Dataset:
    """Make sure that there is something to crop, and that its pictures can be read."""
    dataset = check_pictures(dataset, dataset.labels.pictures[dataset.labels.scored])
    if not len(dataset.subjects):
        raise UserError(f"{dataset.name} has no annotation with labelled keypoints and a box. Export the labels too.")
    lost = int(dataset.labels.scored.sum()) - len(dataset.subjects)
    note = f"{lost} annotations get no crop, as their box is empty or outside the picture."
    return replace(dataset, notes=(*dataset.notes, note)) if lost else dataset


def _match_size(picture: Picture, header: Header) -> Picture | str:
    labelled, stored = (picture.width, picture.height), (header.width, header.height)
    if labelled == stored or 0 in labelled:
        return replace(picture, width=header.width, height=header.height, is_jpeg=header.is_jpeg, mark=header.mark)
    if labelled == stored[::-1] and header.exif_turns_it_sideways:  # the labelling tool showed it upright
        return replace(picture, apply_exif=True, mark=header.mark)
    return "of another size than the labels say"
