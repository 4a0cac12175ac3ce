"""Heatmaps and fields, drawn over crops."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from kbof_jax.core.crop import Size
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.media.crops import Crops
from kbof_jax.media.images import Pixels
from kbof_jax.viz.skeletons import draw_pose

TILES_IN_A_ROW = 8

_TILE_SIDE = 224
_GAP = 3


def tile_size(crop_size: Size) -> Size:
    return _TILE_SIDE * crop_size[0] // max(crop_size), _TILE_SIDE * crop_size[1] // max(crop_size)


def draw_rows(
    tiles: Crops, cells: Any, scores: Any, skeleton: Skeleton, heatmaps: Any, fields: Any = None
) -> dict[str, list[Pixels]]:
    """The tiles with their poses, heatmaps and any fields. `cells` and `scores` hold any number of poses for each."""
    scale = np.divide(tiles.shape[2:0:-1], heatmaps.shape[2:0:-1])

    def draw_all(tile: Pixels, poses: np.ndarray, pose_scores: np.ndarray) -> Pixels:
        for pose, own in zip(poses, pose_scores, strict=True):
            tile = draw_pose(tile, (pose + 0.5) * scale - 0.5, own, skeleton)
        return tile

    rows = {
        "poses": list(map(draw_all, tiles, cells, scores, strict=True)),
        "heatmaps": list(map(draw_heatmaps, tiles, heatmaps, strict=True)),
    }
    if fields is not None:
        rows["fields"] = [draw_fields(tile, own, len(skeleton.limbs)) for tile, own in zip(tiles, fields, strict=True)]
    return rows


def draw_heatmaps(pixels: Pixels, heatmaps: Float[np.ndarray, "h w j"]) -> Pixels:
    """Each joint in a hue of its own."""
    return _overlay(pixels, heatmaps.argmax(axis=-1) / heatmaps.shape[-1], heatmaps.max(axis=-1))


def draw_fields(pixels: Pixels, fields: Float[np.ndarray, "h w k"], limb_count: int) -> Pixels:
    """The strongest forward vector of each cell, with its direction as hue."""
    forward = fields.reshape(*fields.shape[:2], limb_count, -1)
    vectors = forward[..., 0] + 1j * forward[..., 1]
    strongest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    return _overlay(pixels, np.angle(strongest) / (2 * np.pi) % 1, np.abs(strongest))


def contact_sheet(rows: Sequence[Sequence[Pixels]]) -> Pixels:
    """Equal-sized tiles in a grid."""
    border = ((_GAP, _GAP), (_GAP, _GAP), (0, 0))
    return np.vstack([np.hstack([np.pad(tile, border, constant_values=255) for tile in row]) for row in rows])


def _overlay(pixels: Pixels, hue: np.ndarray, strength: np.ndarray) -> Pixels:
    hsv = np.stack([360 * hue, np.ones_like(hue), strength.clip(0, 1)], axis=-1).astype(np.float32)
    glow = cv2.resize(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), pixels.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    grey = pixels.mean(axis=-1, keepdims=True)
    return (0.35 * grey + 220 * glow).clip(0, 255).astype(np.uint8)
