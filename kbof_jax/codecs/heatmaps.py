"""Gaussian heatmaps: one channel for each joint. Coordinates are map cells."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kbof_jax.core.crop import Size


def joint_weights(
    keypoints: Float[Array, "*n j 2"], labelled: Bool[Array, "*n j"], size: Size, sigma: float
) -> Float[Array, "*n j"]:
    """1 for a labelled joint whose 3-sigma box touches the map, else 0."""
    last_cell = jnp.array(size[::-1]) - 1
    touches = (keypoints >= -3 * sigma) & (keypoints <= last_cell + 3 * sigma)
    return (labelled & touches.all(axis=-1)).astype(jnp.float32)


def encode_heatmaps(
    keypoints: Float[Array, "*n j 2"], weights: Float[Array, "*n j"], size: Size, sigma: float
) -> Float[Array, "*n h w j"]:
    """Equation 6: a peak of 1 at each joint's exact position. A joint of weight 0 gets a blank map."""

    def along(axis: int, cells: int) -> Array:
        offset = jnp.arange(cells, dtype=jnp.float32)[:, None] - keypoints[..., None, :, axis]
        return jnp.where(weights[..., None, :] > 0, jnp.exp(-(offset**2) / (2 * sigma**2)), 0.0)

    return along(1, size[0])[..., :, None, :] * along(0, size[1])[..., None, :, :]


def unflip_heatmaps(heatmaps: Float[Array, "*n h w j"], mirror_joints: tuple[int, ...]) -> Float[Array, "*n h w j"]:
    """The heatmaps of a picture, from those of its mirror image."""
    return heatmaps[..., ::-1, :][..., np.array(mirror_joints)]


def decode_heatmaps(
    heatmaps: Float[Array, "*n h w j"], sigma: float, peaks: tuple[Array, Array] | None = None
) -> tuple[Float[Array, "*n j 2"], Float[Array, "*n j"]]:
    """Each joint's position, by Newton steps on the log of the blurred map, and its score.

    The steps start from `peaks`, which are cells and their heights, or else from the highest cells.
    """
    height, width = heatmaps.shape[-3:-1]
    maps = jnp.moveaxis(heatmaps.astype(jnp.float32), -1, -3)
    highest, scores = peaks or highest_cells(heatmaps)
    position = highest
    for spacing in (1.0, 0.25):  # the first step is exact except near the border, where the log is no parabola
        samples = position[..., None] + spacing * jnp.arange(-1, 2)
        across, down = _blur_taps(samples[..., 0, :], width, sigma), _blur_taps(samples[..., 1, :], height, sigma)
        around = jnp.einsum("...ah,...hw,...bw->...ab", down, maps, across, precision="highest")
        moved = position + spacing * newton_step(jnp.log(jnp.maximum(around, 1e-10)))
        position = jnp.where(jnp.abs(moved - highest).max(axis=-1, keepdims=True) <= 1, moved, position)
    return position, scores


def highest_cells(heatmaps: Float[Array, "*n h w j"]) -> tuple[Float[Array, "*n j 2"], Float[Array, "*n j"]]:
    *batch, _, width, joints = heatmaps.shape
    cells = heatmaps.astype(jnp.float32).reshape(*batch, -1, joints).mT
    return jnp.stack(jnp.divmod(cells.argmax(axis=-1), width)[::-1], axis=-1).astype(jnp.float32), cells.max(axis=-1)


def _blur_taps(centres: Float[Array, "*n 3"], cells: int, sigma: float) -> Float[Array, "*n 3 cells"]:
    """A Gaussian at each centre.

    Each has unit energy inside the map, which makes the blurred map peak at the least-squares fit of a Gaussian. A
    zero-padded blur would pull joints near the border inwards.
    """
    taps = jnp.exp(-((jnp.arange(cells) - centres[..., None]) ** 2) / (2 * sigma**2))
    return taps / jnp.linalg.norm(taps, axis=-1, keepdims=True)


def newton_step(g: Float[Array, "*n 3 3"]) -> Float[Array, "*n 2"]:
    """From the middle of 3x3 values to their summit, or nowhere if they have none."""
    middle = g[..., 1, 1]
    dx, dy = (g[..., 1, 2] - g[..., 1, 0]) / 2, (g[..., 2, 1] - g[..., 0, 1]) / 2
    dxx, dyy = g[..., 1, 2] - 2 * middle + g[..., 1, 0], g[..., 2, 1] - 2 * middle + g[..., 0, 1]
    dxy = (g[..., 2, 2] + g[..., 0, 0] - 2 * middle - dxx - dyy) / 2
    determinant = dxx * dyy - dxy**2
    is_summit = ((dxx < 0) & (determinant > 0))[..., None]
    step = jnp.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy], axis=-1)
    return jnp.where(is_summit, step / jnp.where(is_summit, determinant[..., None], 1.0), 0.0)
