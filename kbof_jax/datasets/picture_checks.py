"""Opening a data set's pictures, to see that they are whole and are the ones that were labelled."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kbof_jax.core import hosts
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.images import Header, Picture, inspect_images


def check_pictures(dataset: Dataset, needed: np.ndarray, alone: bool = False) -> Dataset:
    """Open the pictures with these indices, and return the data set with what their files say about them.

    All hosts share the work, unless one does it `alone`.
    """
    pictures = list(dataset.pictures)
    indices = [index for index in np.unique(needed).tolist() if not pictures[index].mark]
    opened, notes = open_pictures(dataset.name, [pictures[index] for index in indices], alone)
    for index, picture in zip(indices, opened, strict=True):
        pictures[index] = picture
    return replace(dataset, pictures=tuple(pictures)).with_notes(*notes)


def check_subjects(dataset: Dataset) -> Dataset:
    """Make sure that there is something to crop, and that its pictures can be read."""
    scored = dataset.labels.scored
    if not scored.any():
        raise UserError(
            f"{dataset.name} has no annotation with labelled keypoints, among {len(scored)} in "
            f"{len(dataset.pictures)} pictures. Label some, and export the labels with the pictures."
        )
    dataset = check_pictures(dataset, dataset.labelled_pictures)
    if not len(dataset.subjects):
        raise UserError(
            f"{dataset.name}: every box is under two pixels wide or outside its picture. Give boxes and joints in "
            "pixels, not in shares of the picture, and a box to any subject with a single joint."
        )
    lost = int(scored.sum()) - len(dataset.subjects)
    note = f"{lost} annotations get no crop, as their box is empty or outside the picture."
    return dataset.with_notes(note) if lost else dataset


def open_pictures(name: str, pictures: Sequence[Picture], alone: bool = False) -> tuple[list[Picture], list[str]]:
    """The pictures as their files are, and notes on those that EXIF turns."""
    opened, faults, turned = [], defaultdict(list), Counter[bool]()
    headers = inspect_images([picture.path for picture in pictures]) if alone else _inspect_on_all_hosts(pictures)
    for picture, header in zip(pictures, headers, strict=True):
        if isinstance(header, str):
            faults[header].append(picture.path)
        elif (upright := _was_labelled_upright(picture, header)) is None:
            faults["of another size than the labels say"].append(picture.path)
        else:
            opened.append(header.picture(picture.path, upright))
            turned[upright] += header.is_turned
    if faults:
        listed = "; ".join(f"{len(paths)} {fault} ({first_few(paths)})" for fault, paths in faults.items())
        raise UserError(
            f"{name} names pictures that cannot be used: {listed}. "
            "Give their folder as --images, restore them, or remove them from the labels."
        )
    return opened, [
        f"{count} pictures have an EXIF rotation, which is {'applied' if upright else 'ignored'} to fit the labels."
        for upright, count in turned.items()
        if count
    ]


def _inspect_on_all_hosts(pictures: Sequence[Picture]) -> list[Header | str]:
    own = inspect_images([picture.path for picture in pictures[hosts.share(len(pictures))]])
    shares = hosts.gather(f"checking {len(pictures)} pictures", [h if isinstance(h, str) else list(h) for h in own])
    return [header if isinstance(header, str) else Header(*header) for share in shares for header in share]


def _was_labelled_upright(picture: Picture, header: Header) -> bool | None:
    """The labelled size decides where it can, and else the format's rule, which is the picture's `apply_exif`."""
    labelled = (picture.width, picture.height)
    fits = {False: labelled == (header.width, header.height), True: labelled == header.upright_size}
    if 0 in labelled or all(fits.values()):
        return picture.apply_exif
    return fits[True] if any(fits.values()) else None
