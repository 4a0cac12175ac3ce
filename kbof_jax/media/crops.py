"""Cutting crops from pictures with OpenCV, for prediction and for the `opencv` input engine."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from kbof_jax.core.crop import Affine, Size, grid_to_image
from kbof_jax.media.images import Picture, Pixels, read_picture

Crops = UInt8[np.ndarray, "n h w 3"]

_BATCHES_AHEAD = 2


class CropRequest(NamedTuple):
    """One batch to cut: a window for each picture."""

    pictures: Sequence[Picture]
    windows: Affine


def warp(pixels: Pixels, crop_to_image: Float[np.ndarray, "2 3"], size: Size) -> Pixels:
    """Sample bilinearly, with black beyond the picture."""
    return cv2.warpAffine(pixels, crop_to_image, size[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def cut_crops(requests: Iterable[CropRequest], size: Size) -> Generator[Crops, None, None]:
    """Each request's crops, in order, cut ahead of time on threads."""

    def cut(picture: Picture, matrices: list[np.ndarray]) -> list[Pixels]:
        pixels = read_picture(picture)
        return [warp(pixels, matrix, size) for matrix in matrices]

    def gather(jobs: list[Future[list[Pixels]]]) -> Crops:
        return np.stack([crop for job in jobs for crop in job.result()])

    pending: deque[list[Future[list[Pixels]]]] = deque()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for pictures, windows in requests:
            runs = groupby(zip(pictures, grid_to_image(windows, size), strict=True), key=lambda pair: pair[0])
            pending.append([pool.submit(cut, picture, [matrix for _, matrix in run]) for picture, run in runs])
            if len(pending) > _BATCHES_AHEAD:
                yield gather(pending.popleft())
        while pending:
            yield gather(pending.popleft())
