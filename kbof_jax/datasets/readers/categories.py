"""Which of a file's categories make up the data set."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from kbof_jax.core.errors import UserError, first_few, suggest
from kbof_jax.datasets.records import CategoryId


class Category(NamedTuple):
    id: CategoryId
    name: str
    joints: tuple[str, ...]


def choose_categories(path: Path, found: list[Category], used: set[str], wanted: str | None) -> list[Category]:
    """The one that is wanted, or else all if they have the same joints. `used` are the ids that have keypoints."""
    if wanted is not None:
        chosen = [category for category in found if category.name.casefold() == wanted.casefold()]
        chosen = chosen or [category for category in found if str(category.id) == wanted]
        if not chosen:
            advice = suggest(wanted, [category.name for category in found])
            raise UserError(f"{path} has no keypoint category '{wanted}'. {advice}")
        found = chosen
    if not _alike(found):  # labelling tools list categories that nobody drew
        found = [category for category in found if str(category.id) in used] or found
    if not _alike(found):
        names = first_few([category.name for category in found], 10)
        raise UserError(f"{path} has keypoint categories with different joints ({names}). Pick one with --category.")
    return found


def in_one_order(triples: np.ndarray, in_categories: np.ndarray, categories: list[Category]) -> np.ndarray:
    """Every annotation's joints in the order of the first category."""
    joints = categories[0].joints
    for index, category in enumerate(categories):
        if category.joints != joints:
            own = in_categories == index
            triples[own] = triples[own][:, [category.joints.index(joint) for joint in joints]]
    return triples


def _alike(categories: list[Category]) -> bool:
    return len({tuple(sorted(category.joints)) for category in categories}) == 1
