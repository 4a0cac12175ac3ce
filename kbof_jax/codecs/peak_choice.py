"""Choosing among each joint's best peaks by the fields. This is our decoder; the paper gives none."""

import flax.linen as nn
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
    _, width, joints = heatmaps.shape
    is_peak = heatmaps >= nn.max_pool(heatmaps, (3, 3), padding="SAME")
    heights, places = lax.top_k(jnp.where(is_peak, heatmaps, -1e3).reshape(-1, joints).T, _PEAKS)
    cells = jnp.stack(jnp.divmod(places, width)[::-1], axis=-1).astype(jnp.float32)

    first, second = np.array(limbs).T
    pair = jax.vmap(jax.vmap(link_scores, (None, None, 1)), (None, 1, None))
    links = _LIMB_WEIGHT * jnp.moveaxis(pair(fields, cells[first], cells[second]), -1, 0)
    # A message runs along each limb in each direction; the second half are the first half reversed.
    senders, receivers = np.concatenate([first, second]), np.concatenate([second, first])
    links, messages = jnp.concatenate([links, links.mT]), jnp.zeros((len(senders), _PEAKS))
    for _ in range(_ROUNDS):
        offers = heights.at[receivers].add(messages)[senders] - jnp.roll(messages, len(limbs), axis=0)
        messages = (offers[:, :, None] + links).max(axis=1)
    best = heights.at[receivers].add(messages).argmax(axis=1)
    return cells[np.arange(joints), best], heights[np.arange(joints), best]
