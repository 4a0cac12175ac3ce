"""Choosing among each joint's best peaks by the fields. This is our decoder; the paper gives none."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from kbof_jax.codecs.fields import Limbs, link_scores

_PEAKS = 3
_ROUNDS = 4
_LIMB_WEIGHT = 0.25  # 1 and 3 scored lower


def choose_peaks(
    heatmaps: Float[Array, "h w j"], fields: Float[Array, "h w k"], limbs: Limbs
) -> tuple[Float[Array, "j 2"], Float[Array, " j"]]:
    """The cells and heights of one pose's peaks: those with the best sum of heights and weighted line integrals.

    The limbs form loops, so that sum is maximised approximately, by max-product message passing.
    """
    height, width, joints = heatmaps.shape
    padded = jnp.pad(heatmaps, ((1, 1), (1, 1), (0, 0)), constant_values=-1e3)
    is_peak = heatmaps >= reduce(jnp.maximum, (padded[y : y + height, x : x + width] for y, x in np.ndindex(3, 3)))
    heights, places = lax.top_k(jnp.where(is_peak, heatmaps, -1e3).reshape(-1, joints).T, _PEAKS)
    cells = jnp.stack(jnp.divmod(places, width)[::-1], axis=-1).astype(jnp.float32)

    first, second = np.array(limbs).T
    pair = jax.vmap(jax.vmap(link_scores, (None, None, 1)), (None, 1, None))
    links = _LIMB_WEIGHT * jnp.moveaxis(pair(fields, cells[first], cells[second]), -1, 0)
    # A message runs along each limb in each direction; the second half are the first half reversed.
    senders, receivers = np.concatenate([first, second]), np.concatenate([second, first])
    links, messages = jnp.concatenate([links, links.mT]), jnp.zeros((len(senders), _PEAKS))
    inbox = np.eye(joints, dtype=np.float32)[:, receivers]

    def beliefs(messages: Array) -> Array:
        return heights + jnp.matmul(inbox, messages, precision="highest")

    for _ in range(_ROUNDS):
        offers = beliefs(messages)[senders] - jnp.roll(messages, len(limbs), axis=0)
        messages = (offers[:, :, None] + links).max(axis=1)
    best = beliefs(messages).argmax(axis=1)
    return cells[np.arange(joints), best], heights[np.arange(joints), best]
