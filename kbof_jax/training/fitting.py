"""Settings that are left to the data: the crop's shape and the run's length."""

import math

import numpy as np

from kbof_jax.core.crop import Boxes, Size

_CROP_PIXELS = 224 * 224
_LONGEST_SHAPE = 2.0
_EXAMPLES_PER_ROOT = 600
_FEWEST_EPOCHS = 3
_LARGEST_USEFUL_BATCH = 32


def fit_input_size(boxes: Boxes, multiple: int) -> Size:
    """A crop of a fixed cost, shaped halfway between a square and a typical box, so that a turned subject fits too."""
    typical = np.median((boxes[:, 3] + 1) / (boxes[:, 2] + 1))
    tallness = np.clip(np.sqrt(typical), 1 / _LONGEST_SHAPE, _LONGEST_SHAPE)
    height, width = (max(1, round(math.sqrt(_CROP_PIXELS * shape) / multiple)) for shape in (tallness, 1 / tallness))
    return height * multiple, width * multiple


def fit_steps(subjects: int, batch_size: int) -> int:
    """Four times the data gets twice the examples. Many devices must not cut a small data set's run to a few steps."""
    steps = _EXAMPLES_PER_ROOT * math.sqrt(subjects) / min(batch_size, _LARGEST_USEFUL_BATCH)
    return math.ceil(max(steps, _FEWEST_EPOCHS * subjects / batch_size))
