"""Finding people with DETR."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kbof_jax.core.crop import Boxes, Size
from kbof_jax.core.typed import Within
from kbof_jax.media.images import Pixels
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.detr import STRIDE, Detr, DetrSpec
from kbof_jax.models.fixed_weights import as_variables, fix_weights
from kbof_jax.models.generator import normalise_pixels
from kbof_jax.weights import hub
from kbof_jax.weights.detr import convert_detr

WEIGHTS = hub.HubWeights("facebook/detr-resnet-50", "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81")

_PERSON = 1
_ASPECTS = (1 / 3, 9 / 16, 2 / 3, 3 / 4, 1, 4 / 3, 3 / 2, 16 / 9, 3)  # each one met compiles once
_SMALLEST_SIDE = 1.0  # of a box, in pixels


@dataclass(frozen=True)
class DetectorSettings:
    """The defaults were chosen by pose AP; see docs/results.md."""

    size: Annotated[int, Within(128, 1280)] = 480  # the shorter side of a 4:3 picture; others get as many pixels
    threshold: Annotated[float, Within(0, 1)] = 0.7


class Detector:
    def __init__(self, arithmetic: Arithmetic, settings: DetectorSettings) -> None:
        self.arithmetic, self.settings = arithmetic, settings
        self._weights = fix_weights(convert_detr(hub.read(WEIGHTS), DetrSpec()), arithmetic)

    def find_people(self, pixels: Pixels) -> tuple[Boxes, Float[np.ndarray, " n"]]:
        """Their boxes and scores, best first."""
        height, width = pixels.shape[:2]
        canvas = _canvas_size(width / height, self.settings.size)
        scale = min(canvas[0] / height, canvas[1] / width)
        # Whole cells, so that none is part picture and part padding. Boxes come as shares, so stretching is harmless.
        rows, columns = (STRIDE * max(1, round(scale * side / STRIDE)) for side in (height, width))
        image = np.zeros((1, *canvas, 3), np.uint8)
        image[0, :rows, :columns] = _resize(pixels, (rows, columns))
        found = np.asarray(_detect(self.arithmetic, self._weights, image, np.array([rows, columns], np.int32)), float)

        centres, sides, scores = found[:, :2], found[:, 2:4], found[:, 4]
        start, end = ((centres + sign * sides / 2).clip(0, 1) * (width, height) for sign in (-1, 1))
        order = np.argsort(-scores, kind="stable")
        kept = order[((scores >= self.settings.threshold) & ((end - start).min(axis=1) >= _SMALLEST_SIDE))[order]]
        return np.concatenate([start, end - start], axis=1)[kept], scores[kept]


def _canvas_size(aspect: float, size: int) -> Size:
    nearest = min(_ASPECTS, key=lambda choice: abs(math.log(choice / aspect)))
    side = size * math.sqrt(4 / 3) / STRIDE
    return STRIDE * round(side / math.sqrt(nearest)), STRIDE * round(side * math.sqrt(nearest))


def _resize(pixels: Pixels, size: Size) -> Pixels:
    shrinks = size[0] < pixels.shape[0] / 1.5
    return cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


@partial(jax.jit, static_argnums=0)
def _detect(arithmetic: Arithmetic, weights: Any, image: Array, size: Array) -> Float[Array, "q 5"]:
    """Each query's box, and its chance of being a person."""
    real = (jnp.arange(image.shape[1])[:, None] < size[0]) & (jnp.arange(image.shape[2]) < size[1])
    images = jnp.where(real[..., None], normalise_pixels(image), 0.0)
    found: Any = Detr(arithmetic).apply(as_variables(weights), images, real[None, ::STRIDE, ::STRIDE])
    logits, boxes = found
    return jnp.concatenate([boxes[0], jax.nn.softmax(logits[0])[:, _PERSON, None]], axis=-1)
