"""Decoding the heatmaps of imported models exactly as the code that they were published with does."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from kbof_jax.codecs.heatmaps import highest_cells, newton_step

_UDP_BLUR_RADIUS, _UDP_BLUR_SIGMA = 5, 2.0
_UDP_FLOOR = 1e-3


def decode_udp(heatmaps: Float[Array, "*n h w j"]) -> tuple[Float[Array, "*n j 2"], Float[Array, "*n j"]]:
    """One Newton step on the log of the map, blurred with zero padding and scaled back to its height."""
    highest, scores = highest_cells(heatmaps)
    down, across = (_blur_matrix(side) for side in heatmaps.shape[-3:-1])
    blurred = jnp.einsum("ah,...hwj,bw->...abj", down, heatmaps, across, precision="highest")
    scale = scores / jnp.maximum(blurred.max(axis=(-3, -2)), 1e-12)
    step = newton_step(jnp.log(jnp.maximum(_around(blurred, highest) * scale[..., None, None], _UDP_FLOOR)))
    return highest + jnp.where(jnp.abs(step).max(axis=-1, keepdims=True) <= 1, step, 0.0), scores


def decode_classic(heatmaps: Float[Array, "*n h w j"]) -> tuple[Float[Array, "*n j 2"], Float[Array, "*n j"]]:
    """A quarter of a cell towards the higher neighbour, except at the border."""
    highest, scores = highest_cells(heatmaps)
    around = _around(heatmaps, highest)
    slope = jnp.stack([around[..., 1, 2] - around[..., 1, 0], around[..., 2, 1] - around[..., 0, 1]], axis=-1)
    inside = (highest > 1) & (highest < jnp.array(heatmaps.shape[-2:-4:-1]) - 1) & (highest[..., ::-1] > 0)
    return highest + 0.25 * jnp.sign(slope) * inside, scores


def shift_classic(unflipped: Float[Array, "*n h w j"]) -> Float[Array, "*n h w j"]:
    """The classic grid is not symmetric, so maps that were mirrored back move one cell to the right."""
    return jnp.concatenate([unflipped[..., :1, :], unflipped[..., :-1, :]], axis=-2)


def _blur_matrix(cells: int) -> Array:
    distance = jnp.abs(jnp.arange(cells)[:, None] - jnp.arange(cells))
    return jnp.exp(-(distance**2) / (2 * _UDP_BLUR_SIGMA**2)) * (distance <= _UDP_BLUR_RADIUS)


def _around(maps: Float[Array, "*n h w j"], cells: Float[Array, "*n j 2"]) -> Float[Array, "*n j 3 3"]:
    """The 3x3 values round a cell of each map, with the edges repeated."""
    height, width, joints = maps.shape[-3:]
    x, y = (
        jnp.clip(cells[..., i, None].astype(int) + jnp.arange(-1, 2), 0, n - 1) for i, n in enumerate((width, height))
    )
    flat = maps.reshape(*maps.shape[:-3], -1, joints).mT
    places = (y[..., :, None] * width + x[..., None, :]).reshape(*flat.shape[:-1], 9)
    return jnp.take_along_axis(flat, places, axis=-1).reshape(*flat.shape[:-1], 3, 3)
