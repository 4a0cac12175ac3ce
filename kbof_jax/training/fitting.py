"""Settings that are left to the data: the crop's shape and the run's length."""

import math

import numpy as np

from kbof_jax.core.crop import Boxes, Size

_CROP_PIXELS = 224 * 224
_SCENE_PIXELS = 336 * 448
_LONGEST_SHAPE = 2.0
_EXAMPLES_PER_ROOT = 600
_FEWEST_EPOCHS = 3
_LARGEST_USEFUL_BATCH = 32


def fit_input_size(boxes: Boxes, multiple: int) -> Size:
    """A crop of a fixed cost, shaped halfway between a square and a typical box, so that a turned subject fits too."""
    return _sides(_CROP_PIXELS, np.sqrt(np.median((boxes[:, 3] + 1) / (boxes[:, 2] + 1))), multiple)


def fit_scene_size(picture_sizes: np.ndarray, multiple: int) -> Size:
    """A bottom-up input of a fixed cost, shaped like a typical picture."""
    return _sides(_SCENE_PIXELS, np.median(picture_sizes[:, 1] / picture_sizes[:, 0]), multiple)


def fit_steps(subjects: int, batch_size: int) -> int:
    """Four times the data gets twice the examples. Many devices must not cut a small data set's run to a few steps."""
    steps = _EXAMPLES_PER_ROOT * math.sqrt(subjects) / min(batch_size, _LARGEST_USEFUL_BATCH)
    return math.ceil(max(steps, _FEWEST_EPOCHS * subjects / batch_size))


def _sides(pixels: int, tallness: float, multiple: int) -> Size:
    tallness = np.clip(tallness, 1 / _LONGEST_SHAPE, _LONGEST_SHAPE)
    height, width = (max(1, round(math.sqrt(pixels * shape) / multiple)) for shape in (tallness, 1 / tallness))
    return height * multiple, width * multiple
