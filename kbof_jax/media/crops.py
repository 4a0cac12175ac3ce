"""Cutting crops from pictures with OpenCV, for prediction and for the `opencv` input engine."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from kbof_jax.core.crop import Affine, Size, grid_to_image
from kbof_jax.core.process import core_count
from kbof_jax.media.images import Picture, Pixels, read_picture

Crops = UInt8[np.ndarray, "n h w 3"]

_BATCHES_AHEAD = 2
_LEAST_SHRINK_LEFT = 2.5  # so COCO's crops, which shrink less than twice this, are cut as in training


class CropRequest(NamedTuple):
    """One batch to cut: a window for each picture."""

    pictures: Sequence[Picture]
    windows: Affine


def warp(pixels: Pixels, crop_to_image: Float[np.ndarray, "2 3"], size: Size) -> Pixels:
    """Sample bilinearly, with black beyond the picture."""
    return cv2.warpAffine(pixels, crop_to_image, size[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def warp_smoothly(pixels: Pixels, crop_to_image: Float[np.ndarray, "2 3"], size: Size) -> Pixels:
    """As `warp` for an upright window, but one that shrinks a lot is averaged first, so noise does not alias."""
    corners = crop_to_image @ np.array([[-1, -1, 1], [size[1], size[0], 1]]).T
    bounds = np.array(pixels.shape[1::-1])
    start, end = (
        np.floor(corners[:, 0] - 1).clip(0, bounds).astype(int),
        np.ceil(corners[:, 1] + 2).clip(0, bounds).astype(int),
    )
    factor = int(crop_to_image[0, 0] / _LEAST_SHRINK_LEFT)
    sides = (end - start) // max(factor, 1)
    if sides.min() < 1:
        return np.zeros((*size, 3), np.uint8)
    # Cutting the window out first also keeps panoramas within the 32,767 pixels that OpenCV can warp.
    matrix = crop_to_image - np.pad(start[:, None], ((0, 0), (2, 0)))
    if factor < 2:
        return warp(pixels[start[1] : end[1], start[0] : end[0]], matrix, size)
    end = start + sides * factor
    small = cv2.resize(pixels[start[1] : end[1], start[0] : end[0]], sides.tolist(), interpolation=cv2.INTER_AREA)
    return warp(small, (matrix - [0, 0, (factor - 1) / 2]) / factor, size)


def cut_crops(
    requests: Iterable[CropRequest], size: Size, warp: Callable[[Pixels, np.ndarray, Size], Pixels] = warp
) -> Generator[Crops]:
    """Each request's crops, in order, cut ahead of time on threads."""

    def cut(picture: Picture, matrices: list[np.ndarray]) -> list[Pixels]:
        pixels = read_picture(picture)
        return [warp(pixels, matrix, size) for matrix in matrices]

    def gather(jobs: list[Future[list[Pixels]]]) -> Crops:
        return np.stack([crop for job in jobs for crop in job.result()])

    pending: deque[list[Future[list[Pixels]]]] = deque()
    with ThreadPoolExecutor(core_count()) as pool:
        for pictures, windows in requests:
            runs = groupby(zip(pictures, grid_to_image(windows, size), strict=True), key=lambda pair: pair[0])
            pending.append([pool.submit(cut, picture, [matrix for _, matrix in run]) for picture, run in runs])
            if len(pending) > _BATCHES_AHEAD:
                yield gather(pending.popleft())
        while pending:
            yield gather(pending.popleft())
