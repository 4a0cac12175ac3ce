"""Keypoint Biorientation Fields. Coordinates are map cells.

With two directions, channels 4c to 4c + 3 hold limb c's forward x and y, then its backward x and y. The one-way
ablation keeps the forward pair alone.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float

from kbof_jax.core.crop import Size
from kbof_jax.core.skeleton import Limbs

SAMPLES = 10  # of a line integral

_SHORTEST_LIMB = 0.5
_END_MARGIN = 1.0  # without it, the line integral's first and last samples fall off the band


def encode_fields(
    keypoints: Float[Array, "*n j 2"],
    joint_weights: Float[Array, "*n j"],
    limbs: Limbs,
    size: Size,
    half_width: float,
    directions: int = 2,
) -> tuple[Float[Array, "*n h w k"], Float[Array, "*n k"]]:
    """Equations 7 to 10: each limb's unit vector on a band round it, and the weight of each channel."""
    on_band, values, weights = field_bands(keypoints, joint_weights, limbs, size, half_width, directions)
    return jnp.where(on_band, values[..., None, None, :], 0.0), weights


def field_bands(
    keypoints: Float[Array, "*n j 2"],
    joint_weights: Float[Array, "*n j"],
    limbs: Limbs,
    size: Size,
    half_width: float,
    directions: int,
) -> tuple[Bool[Array, "*n h w k"], Float[Array, "*n k"], Float[Array, "*n k"]]:
    """Each channel's band, its value there, and its weight."""
    # Working per channel from the start keeps the maps one flat, vectorised loop.
    first, second = np.repeat(np.array(limbs), 2 * directions, axis=0).T
    keypoints = jnp.where(joint_weights[..., None] > 0, keypoints, 0.0)
    start = keypoints[..., first, :]
    length, unit = length_and_direction(keypoints[..., second, :] - start)
    weights = joint_weights[..., first] * joint_weights[..., second] * (length >= _SHORTEST_LIMB)
    component = np.tile(np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[: 2 * directions], (len(limbs), 1))
    value = jnp.where(weights > 0, (unit * component).sum(axis=-1), 0.0)

    start, unit, length = start[..., None, None, :, :], unit[..., None, None, :, :], length[..., None, None, :]
    dx = jnp.arange(size[1])[None, :, None] - start[..., 0]
    dy = jnp.arange(size[0])[:, None, None] - start[..., 1]
    along, across = unit[..., 0] * dx + unit[..., 1] * dy, unit[..., 0] * dy - unit[..., 1] * dx
    on_band = (along >= -_END_MARGIN) & (along <= length + _END_MARGIN) & (jnp.abs(across) <= half_width)
    return on_band, value, weights


def unflip_fields(
    fields: Float[Array, "*n h w k"], mirror_limbs: tuple[tuple[int, bool], ...]
) -> Float[Array, "*n h w k"]:
    """The fields of a picture, from those of its mirror image."""
    partner, backwards = (np.array(column) for column in zip(*mirror_limbs, strict=True))
    vectors = _per_limb(fields[..., ::-1, :], len(mirror_limbs))[..., partner, :, :]
    turned = vectors[..., ::-1, :] if vectors.shape[-2] == 2 else -vectors
    return (jnp.where(backwards[:, None, None], turned, vectors) * jnp.array([-1, 1])).reshape(fields.shape)


def line_integral(
    field: Float[Array, "h w directions 2"], start: Float[Array, " 2"], end: Float[Array, " 2"]
) -> Float[Array, ""]:
    """Equations 11 and 12: 1 where one limb's field runs from start to end, and -1 where it runs the other way."""
    forward = _forward(field)
    x, y = jnp.linspace(start, end, SAMPLES).T
    read = jnp.stack([map_coordinates(forward[..., axis], [y, x], order=1).mean() for axis in range(2)])
    return (read * length_and_direction(end - start)[1]).sum()


def limb_scores(fields: Float[Array, "h w k"], keypoints: Float[Array, "j 2"], limbs: Limbs) -> Float[Array, " c"]:
    """The line integral of each limb of one pose."""
    first, second = np.array(limbs).T
    return link_scores(fields, keypoints[first], keypoints[second])


def link_scores(
    fields: Float[Array, "h w k"], starts: Float[Array, "c 2"], ends: Float[Array, "c 2"]
) -> Float[Array, " c"]:
    """The line integral of each limb's field between a start and an end of its own."""
    return jax.vmap(line_integral, in_axes=(2, 0, 0))(_per_limb(fields, len(starts)), starts, ends)


def forward_fields(fields: Float[Array, "h w k"], limb_count: int) -> Float[Array, "h w c 2"]:
    return _forward(_per_limb(fields, limb_count))


def _forward(vectors: Float[Array, "*n directions 2"]) -> Float[Array, "*n 2"]:
    """Equation 11's mean of the forward field and the reversed backward one."""
    return vectors[..., 0, :] if vectors.shape[-2] == 1 else (vectors[..., 0, :] - vectors[..., 1, :]) / 2


def _per_limb(fields: Array, limb_count: int) -> Float[Array, "*cells c directions 2"]:
    return fields.reshape(*fields.shape[:-1], limb_count, -1, 2)


def length_and_direction(vector: Array) -> tuple[Array, Array]:
    length = jnp.linalg.norm(vector, axis=-1)
    return length, vector / jnp.maximum(length, 1e-6)[..., None]
