"""Small copies of the subjects in large pictures, so that training decodes each large file only once."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from kbof_jax.core.crop import Affine, Size, box_windows
from kbof_jax.core.process import core_count
from kbof_jax.datasets.records import Dataset, Labels
from kbof_jax.media.crops import CropRequest
from kbof_jax.media.images import Picture, encode_image, read_picture

_LARGE_PICTURE = 1_500_000  # pixels
_MOST_PATCHES = 5000  # about a gigabyte
_DETAIL = 1.5  # a patch's pixels along one of an unzoomed crop's
_MOST_THREADS = 8  # each holds a whole picture


class Patches(NamedTuple):
    """For each subject, the picture to cut its crops from, and the map from its own picture's pixels to that one's."""

    pictures: list[Picture]
    scales: Float[np.ndarray, "n 2"]
    offsets: Float[np.ndarray, "n 2"]

    def request(self, subjects: np.ndarray, windows: Affine) -> CropRequest:
        moved = windows * self.scales[subjects, :, None]
        moved[:, :, 2] += self.offsets[subjects]
        return CropRequest([self.pictures[subject] for subject in subjects], moved)


def cut_patches(dataset: Dataset, subjects: Labels, crop_size: Size, zoom: float) -> Patches:
    """Each patch holds its subject's crop at any angle, `zoom` times as large. It is kept in memory, as a JPEG."""
    wholes = [dataset.pictures[index] for index in subjects.pictures]
    patches = Patches(wholes, np.ones((len(subjects), 2)), np.zeros((len(subjects), 2)))
    windows, sizes = box_windows(subjects.boxes, crop_size), dataset.picture_sizes[subjects.pictures]
    reach = zoom * np.hypot(windows[:, :1, 0], windows[:, 1:, 1]) / 2 + 1
    starts = np.floor(windows[:, :, 2] - reach).clip(0, sizes - 1).astype(int)
    ends = np.ceil(windows[:, :, 2] + reach).clip(starts + 1, sizes).astype(int)
    sides = np.ceil((ends - starts) * np.minimum(1, _DETAIL * crop_size[1] / windows[:, :1, 0])).astype(int)

    def cut(picture: int, own: list[int]) -> None:
        pixels = read_picture(dataset.pictures[picture])
        for subject in own:
            (left, top), (right, bottom), (width, height) = starts[subject], ends[subject], sides[subject].tolist()
            small = cv2.resize(pixels[top:bottom, left:right], (width, height), interpolation=cv2.INTER_AREA)
            stored = encode_image(small, ".jpg")
            patches.pictures[subject] = replace(
                dataset.pictures[picture], width=width, height=height, apply_exif=False, is_jpeg=True, stored=stored
            )
            patches.scales[subject] = sides[subject] / (ends[subject] - starts[subject])
            patches.offsets[subject] = (0.5 - starts[subject]) * patches.scales[subject] - 0.5

    by_picture = defaultdict(list)
    for subject in np.flatnonzero(sizes.prod(axis=1) > _LARGE_PICTURE)[:_MOST_PATCHES]:
        by_picture[subjects.pictures[subject]].append(subject)
    with ThreadPoolExecutor(min(_MOST_THREADS, core_count())) as pool:
        jobs = pool.map(cut, by_picture, by_picture.values())
        list(tqdm(jobs, "Cutting out subjects", len(by_picture), leave=False, disable=None, delay=1))
    return patches
