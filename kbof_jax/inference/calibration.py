"""The examples that int8's ranges are measured on."""

import numpy as np

from kbof_jax.datasets.records import Dataset
from kbof_jax.inference.predictor import crops_of
from kbof_jax.media.crops import Crops, cut_crops, warp_smoothly
from kbof_jax.weights.model_info import ModelInfo

_CROPS = 64


def calibration_crops(dataset: Dataset, info: ModelInfo) -> Crops:
    """Subjects from all over the data set, cut as prediction cuts them."""
    subjects = dataset.subjects[np.random.default_rng(0).permutation(len(dataset.subjects))[:_CROPS]]
    (crops,) = cut_crops([crops_of(subjects, dataset, info)], info.input_size, warp_smoothly)
    return crops
