"""Finding people with DETR."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from kbof_jax.core.crop import Boxes, Size
from kbof_jax.core.typed import Within
from kbof_jax.inference.route import FindBoxes
from kbof_jax.media.images import Pixels
from kbof_jax.models.specs import DETR_STRIDE as STRIDE

_ASPECTS = (1 / 3, 9 / 16, 2 / 3, 3 / 4, 1, 4 / 3, 3 / 2, 16 / 9, 3)  # each one met compiles once
_SMALLEST_SIDE = 1.0  # of a box, in pixels


@dataclass(frozen=True)
class DetectorSettings:
    """The defaults were chosen by pose AP; see docs/results.md."""

    size: Annotated[int, Within(128, 1280)] = 480  # the shorter side of a 4:3 picture; others get as many pixels
    threshold: Annotated[float, Within(0, 1)] = 0.7


class DetectorInputs(NamedTuple):
    image: np.ndarray  # one canvas, with the picture at its top left
    size: np.ndarray  # the picture's


class Detector:
    def __init__(self, find_boxes: FindBoxes, precision: str, settings: DetectorSettings) -> None:
        self._find_boxes, self.precision, self.settings = find_boxes, precision, settings

    def find_people(self, pixels: Pixels) -> tuple[Boxes, Float[np.ndarray, " n"]]:
        """Their boxes and scores, best first."""
        height, width = pixels.shape[:2]
        found = np.asarray(self._find_boxes(*detector_inputs(pixels, self.settings.size)), float)

        centres, sides, scores = found[:, :2], found[:, 2:4], found[:, 4]
        start, end = ((centres + sign * sides / 2).clip(0, 1) * (width, height) for sign in (-1, 1))
        order = np.argsort(-scores, kind="stable")
        kept = order[((scores >= self.settings.threshold) & ((end - start).min(axis=1) >= _SMALLEST_SIDE))[order]]
        return np.concatenate([start, end - start], axis=1)[kept], scores[kept]


def detector_inputs(pixels: Pixels, size: int) -> DetectorInputs:
    height, width = pixels.shape[:2]
    canvas = _canvas_size(width / height, size)
    scale = min(canvas[0] / height, canvas[1] / width)
    # Whole cells, so that none is part picture and part padding. Boxes come as shares, so stretching is harmless.
    rows, columns = (STRIDE * max(1, round(scale * side / STRIDE)) for side in (height, width))
    image = np.zeros((1, *canvas, 3), np.uint8)
    image[0, :rows, :columns] = _resize(pixels, (rows, columns))
    return DetectorInputs(image, np.array([rows, columns], np.int32))


def _canvas_size(aspect: float, size: int) -> Size:
    nearest = min(_ASPECTS, key=lambda choice: abs(math.log(choice / aspect)))
    side = size * math.sqrt(4 / 3) / STRIDE
    return STRIDE * round(side / math.sqrt(nearest)), STRIDE * round(side * math.sqrt(nearest))


def _resize(pixels: Pixels, size: Size) -> Pixels:
    shrinks = size[0] < pixels.shape[0] / 1.5
    return cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
