"""Poses, heatmaps and fields, drawn over crops."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from kbof_jax.core.poses import SURE_JOINT
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.media.images import Pixels

_SIDE_COLOURS = {"l": (255, 150, 30), "r": (40, 200, 255), "": (245, 245, 245)}
_OUTLINE = (20, 20, 20)
_SUBPIXEL_BITS = 4
_GAP = 3


def draw_pose(
    pixels: Pixels, keypoints: Float[np.ndarray, "j 2"], scores: Float[np.ndarray, " j"], skeleton: Skeleton
) -> Pixels:
    """A copy with the skeleton on it: left in orange, right in blue, and unsure joints left out."""
    canvas, sides = pixels.copy(), skeleton.sides
    points = [tuple(point) for point in np.round(keypoints * 2**_SUBPIXEL_BITS).astype(int).tolist()]
    sure = scores > SURE_JOINT
    limbs = [(a, b) for a, b in skeleton.limbs if sure[a] and sure[b]]
    dots = [(joint, joint) for joint in np.flatnonzero(sure)]
    for ends, width in ((limbs, 1), (dots, 4)):
        for a, b in ends:
            colour = _SIDE_COLOURS[sides[b] if sides[a] in (sides[b], "") else ""]
            cv2.line(canvas, points[a], points[b], _OUTLINE, width + 2, cv2.LINE_AA, _SUBPIXEL_BITS)
            cv2.line(canvas, points[a], points[b], colour, width, cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas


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
