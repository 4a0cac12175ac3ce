"""Noticing that a video has changed where nobody is known to be."""

import cv2
import numpy as np

from kbof_jax.core.crop import Boxes
from kbof_jax.media.images import Pixels

_CELLS = 96  # along the longer side
_CHANGED_LEVEL, _CHANGED_CELLS = 20, 4
_MARGIN = 0.1  # round a box, as a share of its longer side


class Changes:
    """Since one frame."""

    def __init__(self, pixels: Pixels) -> None:
        self._scale = min(1, _CELLS / max(pixels.shape[:2]))
        self._reference = self._cells(pixels)
        self._is_explained = np.zeros(self._reference.shape[:2], bool)

    def explain(self, boxes: Boxes) -> None:
        """A known subject has been in each box, so a change there tells of no newcomer."""
        for box in boxes * self._scale:
            spare = _MARGIN * box[2:].max()
            left, top = np.floor(box[:2] - spare).clip(0).astype(int)
            right, bottom = np.ceil(box[:2] + box[2:] + spare).clip(0).astype(int)
            self._is_explained[top:bottom, left:right] = True

    def are_unexplained(self, pixels: Pixels) -> bool:
        has_changed = cv2.absdiff(self._cells(pixels), self._reference).max(axis=-1) > _CHANGED_LEVEL
        return bool((has_changed & ~self._is_explained).sum() >= _CHANGED_CELLS)

    def _cells(self, pixels: Pixels) -> Pixels:
        sides = [max(1, round(self._scale * side)) for side in pixels.shape[1::-1]]
        return cv2.resize(pixels, sides, interpolation=cv2.INTER_AREA)
