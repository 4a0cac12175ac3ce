"""The one crop geometry of training, evaluation and prediction.

A *window* is a rectangle of the image, perhaps turned and mirrored, held as the 2x3 matrix that takes the unit square
centred on the origin to image pixels. The crop and the maps are grids laid over that window. Cell u of n lies at
(u + 1/2)/n - 1/2, so reversing a grid mirrors it exactly. (0, 0) is the centre of the top-left pixel. Points are
(x, y); grid sizes are (height, width).
"""

from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

Size = tuple[int, int]
Affine = Float[np.ndarray, "n 2 3"]
Boxes = Float[np.ndarray, "n 4"]  # x, y, width, height

Convention = Literal["centred", "udp", "classic"]

BOX_PADDING = 1.25


def clip_boxes(boxes: Boxes, image_sizes: Float[np.ndarray, "#n 2"]) -> Boxes:
    """Clip to images of (width, height), losing one pixel of each side as HRNet's protocol does."""
    start = np.maximum(boxes[:, :2], 0)
    end = np.minimum(image_sizes - 1, start + np.maximum(boxes[:, 2:] - 1, 0))
    return np.concatenate([start, end - start], axis=1)


def box_overlaps(boxes: Boxes, others: Float[np.ndarray, "m 4"]) -> Float[np.ndarray, "n m"]:
    """The share of each box that each of the others covers."""
    return _shared_areas(boxes, others) / boxes[:, None, 2:].prod(axis=-1)


def box_ious(boxes: Boxes, others: Float[np.ndarray, "m 4"]) -> Float[np.ndarray, "n m"]:
    shared = _shared_areas(boxes, others)
    return shared / (boxes[:, None, 2:].prod(axis=-1) + others[:, 2:].prod(axis=-1) - shared)


def _shared_areas(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    ends = np.minimum(boxes[:, None, :2] + boxes[:, None, 2:], others[:, :2] + others[:, 2:])
    return (ends - np.maximum(boxes[:, None, :2], others[:, :2])).clip(0).prod(axis=-1)


def box_windows(boxes: Boxes, crop_size: Size) -> Affine:
    """Upright windows: each box grown to the crop's aspect ratio, then padded."""
    height, width = crop_size
    pixels_per_cell = BOX_PADDING * np.maximum(boxes[:, 2] / width, boxes[:, 3] / height)
    windows = np.zeros((len(boxes), 2, 3))
    windows[:, 0, 0], windows[:, 1, 1] = pixels_per_cell * width, pixels_per_cell * height
    windows[:, :, 2] = boxes[:, :2] + boxes[:, 2:] / 2
    return windows


def picture_boxes(image_sizes: Float[np.ndarray, "n 2"]) -> Boxes:
    """The boxes whose padded windows just hold images of (width, height)."""
    sides = image_sizes / BOX_PADDING
    return np.concatenate([(image_sizes - 1 - sides) / 2, sides], axis=1)


def vary_windows(
    windows: Affine, scale: Float[np.ndarray, " n"], radians: Float[np.ndarray, " n"], mirror: Bool[np.ndarray, " n"]
) -> Affine:
    """Scale, turn and mirror windows about their centres."""
    cos, sin = scale * np.cos(radians), scale * np.sin(radians)
    varied = windows.copy()
    varied[:, :, :2] = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2) @ windows[:, :, :2]
    varied[mirror, :, 0] *= -1
    return varied


def align_windows(windows: Affine, size: Size, convention: Convention) -> Affine:
    """Windows over which our grid lies as the convention's grid does over the given ones.

    Imported models put cell u of n at u/(n - 1) - 1/2 ("udp"), or at u/n - 1/2 ("classic").
    """
    cells, change = np.array(size[::-1], float), np.eye(3)
    if convention == "udp":
        change[[0, 1], [0, 1]] = cells / (cells - 1)
    elif convention == "classic":
        change[:2, 2] = -0.5 / cells
    return windows @ change


def window_areas(windows: Affine) -> Float[np.ndarray, " n"]:
    return np.abs(np.linalg.det(windows[:, :, :2]))


def grid_to_image(windows: Affine, size: Size) -> Affine:
    """The matrices that take a grid's cells to image pixels."""
    height, width = size
    return windows @ np.array([[1 / width, 0, 0.5 / width - 0.5], [0, 1 / height, 0.5 / height - 0.5], [0, 0, 1]])


def to_image(points: Float[np.ndarray, "n j 2"], windows: Affine, size: Size) -> Float[np.ndarray, "n j 2"]:
    matrices = grid_to_image(windows, size)
    return points @ matrices[:, :, :2].mT + matrices[:, None, :, 2]


def to_grid(points: Float[np.ndarray, "n j 2"], windows: Affine, size: Size) -> Float[np.ndarray, "n j 2"]:
    matrices = grid_to_image(windows, size)
    return (points - matrices[:, None, :, 2]) @ np.linalg.inv(matrices[:, :, :2]).mT
