"""From the numbers that a file states to `Labels`, with whatever is missing derived."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from kbof_jax.core.crop import Boxes
from kbof_jax.core.errors import UserError
from kbof_jax.datasets.records import HIDDEN, UNLABELLED, VISIBLE, Labels

MAX_JOINTS = 1000
MAX_POINTS = 10**8  # annotations times joints

_FARTHEST = 1e7  # pixels
_AREA_OF_BOX = 0.53  # the share of its box that a COCO person covers, on average


def check_size(path: Path, annotations: int, joints: int) -> None:
    if not 0 < joints <= MAX_JOINTS:
        raise UserError(f"{path} has {joints} joints, but a skeleton needs 1 to {MAX_JOINTS}. Check the file.")
    if annotations * joints > MAX_POINTS:
        raise UserError(
            f"{path} has {annotations:,} annotations of {joints} joints, over the limit of {MAX_POINTS:,} points. "
            "Use a part of it."
        )


def make_labels(
    pictures: Int[np.ndarray, " n"],
    triples: Float[np.ndarray, "n j 3"],
    boxes: Boxes,
    where: Callable[[int], str],
    *,
    areas: Float[np.ndarray, " n"] | float = 0.0,
    crowds: Bool[np.ndarray, " n"] | bool = False,
    categories: Int[np.ndarray, " n"] | int = 0,
) -> tuple[Labels, list[str]]:
    """The labels, and notes on what was derived. `where` names a row's record, and a box or area of 0 is missing."""

    def refuse(faulty: np.ndarray, fault: str) -> None:
        if faulty.any():
            raise UserError(f"{where(int(faulty.nonzero()[0][0]))}: {fault}")

    flags = triples[..., 2]
    refuse(
        ~np.isin(flags, (UNLABELLED, HIDDEN, VISIBLE)),
        "each joint must be x, y and a flag of 0 (unlabelled), 1 (hidden) or 2 (visible).",
    )
    labelled = flags[..., None] > UNLABELLED
    keypoints = np.where(labelled, triples[..., :2], 0.0)
    refuse(~(np.abs(keypoints) < _FARTHEST), "a labelled joint has no finite position. Correct it, or flag it 0.")
    refuse(~(np.abs(boxes) < _FARTHEST), "its box is not within any picture's reach. Correct it.")

    has_joints, boxes = flags.any(axis=1), boxes.copy()
    no_box = has_joints & (boxes[:, 2:].min(axis=1) <= 0)
    start = keypoints[no_box].min(axis=1, where=labelled[no_box], initial=np.inf)
    end = keypoints[no_box].max(axis=1, where=labelled[no_box], initial=-np.inf)
    boxes[no_box] = np.concatenate([start, end - start + 1], axis=1)
    no_area = np.broadcast_to(areas, len(boxes)) <= 0
    labels = Labels(
        pictures.astype(int),
        keypoints,
        flags.astype(int),
        boxes,
        np.where(no_area, _AREA_OF_BOX * boxes[:, 2] * boxes[:, 3], areas),
        np.full(len(boxes), crowds, bool),
        np.full(len(boxes), categories, int),
        np.zeros(len(boxes)),
    )
    return labels, counted(
        {
            "have no usable bbox, so it was taken from their joints": int(no_box.sum()),
            f"have no area, so it was taken as {_AREA_OF_BOX} of their box": int((no_area & has_joints).sum()),
        }
    )


def counted(counts: dict[str, int]) -> list[str]:
    return [f"{count} annotations {what}." for what, count in counts.items() if count]
