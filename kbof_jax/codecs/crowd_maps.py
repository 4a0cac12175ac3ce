"""The targets of a whole picture: everyone's heatmaps and fields in one set of maps. Coordinates are map cells."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from kbof_jax.codecs.fields import field_bands
from kbof_jax.codecs.heatmaps import encode_heatmaps
from kbof_jax.core.crop import Size
from kbof_jax.core.skeleton import Limbs

_NEAR_A_JOINT = 0.01  # a Gaussian's height at 3 sigma


def crowd_heatmaps(
    keypoints: Float[Array, "n people j 2"], weights: Float[Array, "n people j"], size: Size, sigma: float
) -> Float[Array, "n h w j"]:
    """The maximum over people."""

    def add(maps: Array, keypoints: Array, weights: Array) -> Array:
        return jnp.maximum(maps, encode_heatmaps(keypoints, weights, size, sigma))

    return _over_people(add, jnp.zeros((len(weights), *size, weights.shape[-1])), keypoints, weights)


def crowd_fields(
    keypoints: Float[Array, "n people j 2"],
    weights: Float[Array, "n people j"],
    limbs: Limbs,
    size: Size,
    half_width: float,
    directions: int = 2,
) -> Float[Array, "n h w k"]:
    """The mean over the people whose bands cover a cell."""

    def add(sums: tuple[Array, Array], keypoints: Array, weights: Array) -> tuple[Array, Array]:
        on_band, values, limb_weights = field_bands(keypoints, weights, limbs, size, half_width, directions)
        covers = on_band & (limb_weights[:, None, None, :] > 0)
        return sums[0] + jnp.where(covers, values[:, None, None, :], 0.0), sums[1] + covers

    blank = jnp.zeros((len(weights), *size, 2 * directions * len(limbs)))
    total, count = _over_people(add, (blank, blank), keypoints, weights)
    return total / jnp.maximum(count, 1)


def known_cells(
    heatmaps: Float[Array, "n h w j"], to_picture: Float[Array, "n 2 3"], unlabelled: Float[Array, "n boxes 4"]
) -> Bool[Array, "n h w"]:
    """Where the targets are true: not in the padding, nor among unlabelled people, except round a labelled joint.

    `to_picture` takes cells to shares of the picture's sides, in which `unlabelled` gives left, top, right and bottom.
    """
    rows, columns = jnp.indices(heatmaps.shape[1:3])[..., None]
    x, y = (a * columns + b * rows + c for a, b, c in jnp.moveaxis(to_picture, 0, -1)[..., None, None, None])
    left, top, right, bottom = jnp.moveaxis(unlabelled, -1, 0)[:, :, None, None, :]
    in_picture = ((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1))[..., 0]
    in_a_box = ((left < x) & (x < right) & (top < y) & (y < bottom)).any(axis=-1)
    return in_picture & (~in_a_box | (heatmaps.max(axis=-1) > _NEAR_A_JOINT))


def _over_people(add: Callable[[Any, Array, Array], Any], blank: Any, keypoints: Array, weights: Array) -> Any:
    """One at a time, so memory does not grow with the crowd. The padding after the batch's last person is skipped."""
    used = (jnp.arange(1, weights.shape[1] + 1) * weights.any(axis=(0, 2))).max()
    return lax.fori_loop(0, used, lambda person, maps: add(maps, keypoints[:, person], weights[:, person]), blank)
