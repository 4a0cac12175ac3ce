"""From a model's maps to joints and their scores, in the model's convention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from kbof_jax.codecs.candidates import find_peaks, pair_scores
from kbof_jax.codecs.fields import limb_scores, unflip_fields
from kbof_jax.codecs.heatmaps import decode_heatmaps, unflip_heatmaps
from kbof_jax.codecs.imported_heatmaps import decode_classic, decode_udp, shift_classic
from kbof_jax.codecs.peak_choice import choose_peaks
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.inference.route import Decoder, Joints
from kbof_jax.weights.model_info import ModelInfo


def decode_maps(
    info: ModelInfo, flip_test: bool, decoder: Decoder, heatmaps: Array, fields: Array | None = None
) -> Joints:
    """Under the flip test, the second half of the batch are the maps of the mirrored crops."""
    if flip_test:
        heatmaps = average_heatmaps(heatmaps, info)
        fields = None if fields is None else _average_fields(fields, info.skeleton)
    limbs = info.skeleton.limbs
    if info.mode == "bottom_up":
        cells, scores = jax.vmap(find_peaks, in_axes=(0, None))(heatmaps, info.most_subjects)
        scores += 0 * heatmaps.sum(axis=(1, 2))[:, None]  # NaN is no peak, and would pass for an empty picture
        pairs = None if fields is None else jax.vmap(pair_scores, in_axes=(0, 0, None))(fields, cells, limbs)
        return Joints(cells, scores, pairs)
    if info.convention != "centred":
        cells, scores = decode_udp(heatmaps) if info.convention == "udp" else decode_classic(heatmaps)
    elif decoder == "fields" and fields is not None:
        peaks = jax.vmap(choose_peaks, in_axes=(0, 0, None))(heatmaps, fields, limbs)
        cells, scores = decode_heatmaps(heatmaps, info.sigma, peaks)
    else:
        cells, scores = decode_heatmaps(heatmaps, info.sigma)
    if fields is None:
        return Joints(cells, scores, None)
    return Joints(cells, scores, jax.vmap(limb_scores, in_axes=(0, 0, None))(fields, cells, limbs))


def average_heatmaps(heatmaps: Array, info: ModelInfo) -> Array:
    plain, mirrored = jnp.split(heatmaps, 2)
    unflipped = unflip_heatmaps(mirrored, info.skeleton.mirror_joints or ())
    return (plain + (shift_classic(unflipped) if info.convention == "classic" else unflipped)) / 2


def _average_fields(fields: Array, skeleton: Skeleton) -> Array:
    plain, mirrored = jnp.split(fields, 2)
    return (plain + unflip_fields(mirrored, skeleton.mirror_limbs)) / 2 if skeleton.mirror_limbs else plain
