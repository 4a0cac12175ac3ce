"""The examples that int8's ranges are measured on."""

import numpy as np

from kbof_jax.core.crop import Size, box_windows
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.crops import CropRequest, Crops, cut_crops, warp_smoothly

_CROPS = 64


def calibration_crops(dataset: Dataset, size: Size) -> Crops:
    """Subjects from all over the data set, cut as prediction cuts them."""
    subjects = dataset.subjects[np.random.default_rng(0).permutation(len(dataset.subjects))[:_CROPS]]
    request = CropRequest([dataset.pictures[index] for index in subjects.pictures], box_windows(subjects.boxes, size))
    (crops,) = cut_crops([request], size, warp_smoothly)
    return crops
