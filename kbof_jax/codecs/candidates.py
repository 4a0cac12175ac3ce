"""The device's half of bottom-up decoding: each joint's peaks, and a score for every pair that a limb could join.

Shapes are fixed, so the cost does not depend on how many people there are. Coordinates are map cells.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from kbof_jax.codecs.fields import SAMPLES, forward_fields, length_and_direction
from kbof_jax.codecs.heatmaps import decode_heatmaps
from kbof_jax.core.skeleton import Limbs

_BLUR = 1.0  # narrower than a heatmap's Gaussian, so that a neighbour's joint pulls less
_GOOD_SAMPLE, _GOOD_SHARE = 0.05, 0.8
_TOUCHING, _TOUCHING_SCORE = 1.0, 0.5


def find_peaks(heatmaps: Float[Array, "h w j"], count: int) -> tuple[Float[Array, "k j 2"], Float[Array, "k j"]]:
    """The positions and heights of each joint's highest local maxima, highest first. Spare places have height 0."""
    height, width, joints = heatmaps.shape
    padded = jnp.pad(heatmaps, ((1, 1), (1, 1), (0, 0)), constant_values=-1e3)
    around = [padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3)]
    # Of two equal neighbours the first wins, so a joint midway between them gives one peak.
    is_peak = (heatmaps > reduce(jnp.maximum, around[:4])) & (heatmaps >= reduce(jnp.maximum, around[5:]))
    heights, places = lax.top_k(jnp.where(is_peak, heatmaps, 0.0).reshape(-1, joints).T, count)
    cells = jnp.stack(jnp.divmod(places.T, width)[::-1], axis=-1).astype(jnp.float32)
    return jax.vmap(lambda *peaks: decode_heatmaps(heatmaps, _BLUR, peaks))(cells, heights.T)


def pair_scores(fields: Float[Array, "h w f"], peaks: Float[Array, "k j 2"], limbs: Limbs) -> Float[Array, "c k k"]:
    """Equations 11 and 12, from each peak of a limb's first joint to each of its second. A rejected pair scores 0."""
    height, width, _ = fields.shape
    starts, ends = (peaks.swapaxes(0, 1)[np.array(joints)] for joints in zip(*limbs, strict=True))
    spans = ends[:, None] - starts[:, :, None]
    length, unit = length_and_direction(spans)

    along = np.linspace(0, 1, SAMPLES, dtype=np.float32)[:, None, None]
    x, y = (
        jnp.floor(starts[:, None, :, None, axis] + along * spans[:, None, ..., axis] + 0.5).clip(0, side - 1)
        for axis, side in enumerate((width, height))
    )
    # Reading the nearest cell takes a quarter of the bilinear reads, and a band is several cells wide.
    places = ((np.arange(len(limbs))[:, None, None, None] * height + y) * width).astype(jnp.int32) + x.astype(jnp.int32)
    forward = forward_fields(fields, len(limbs)).transpose(3, 2, 0, 1).reshape(2, -1)
    projections = sum(forward[axis][places] * unit[:, None, ..., axis] for axis in range(2))

    is_followed = jnp.where(projections > _GOOD_SAMPLE, 1.0, 0.0).sum(axis=1) > _GOOD_SHARE * SAMPLES
    scores = jnp.where(is_followed, jnp.maximum(jnp.asarray(projections).mean(axis=1), 0.0), 0.0)
    return jnp.where(length < _TOUCHING, jnp.maximum(scores, _TOUCHING_SCORE), scores)  # too short to have a direction
