"""From a batch of uint8 crops and keypoints to the networks' inputs and targets, on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from kbof_jax.codecs.crowd_maps import crowd_fields, crowd_heatmaps, known_cells
from kbof_jax.codecs.fields import encode_fields
from kbof_jax.codecs.heatmaps import encode_heatmaps, joint_weights
from kbof_jax.core.crop import Size
from kbof_jax.models.generator import normalise_pixels
from kbof_jax.pipeline.batches import Batch
from kbof_jax.training.method import Method


class Targets(NamedTuple):
    """Weights are for each channel, (n, k), or in bottom-up training for each cell, (n, h, w, 1)."""

    heatmaps: Array
    joint_weights: Array
    fields: Array | None
    field_weights: Array | None


def make_images(method: Method, batch: Batch) -> Float[Array, "n h w 3"]:
    rgb = jnp.asarray(batch.crops, jnp.float32)
    images = normalise_pixels(_vary_colour(rgb, jnp.asarray(batch.colour)) if method.vary_colour else rgb)
    return images if batch.erased is None else _erase(images, jnp.asarray(batch.erased))


def make_targets(method: Method, batch: Batch) -> Targets:
    spec, keypoints = method.generator.spec, jnp.asarray(batch.keypoints)
    height, width = jnp.shape(batch.crops)[1:3]
    size = spec.backbone.map_size((height, width))
    weights = joint_weights(keypoints, jnp.asarray(batch.labelled), size, method.sigma)
    if batch.to_picture is not None:
        return _crowd_targets(method, batch, weights, size)
    heatmaps = encode_heatmaps(keypoints, weights, size, method.sigma)
    if not spec.field_directions:
        return Targets(heatmaps, weights, None, None)
    limbs = method.generator.skeleton.limbs
    return Targets(
        heatmaps, weights, *encode_fields(keypoints, weights, limbs, size, method.sigma, spec.field_directions)
    )


def shrink_to_maps(images: Float[Array, "n h w 3"], size: tuple[int, ...]) -> Float[Array, "n map_h map_w 3"]:
    """The image as the discriminator sees it."""
    return jax.image.resize(images, (len(images), *size, 3), "linear")


def _crowd_targets(method: Method, batch: Batch, weights: Array, size: Size) -> Targets:
    keypoints, directions = jnp.asarray(batch.keypoints), method.generator.spec.field_directions
    heatmaps = crowd_heatmaps(keypoints, weights, size, method.sigma)
    known = known_cells(heatmaps, jnp.asarray(batch.to_picture), jnp.asarray(batch.unlabelled))
    mask = known[..., None].astype(jnp.float32)
    if not directions:
        return Targets(heatmaps, mask, None, None)
    limbs = method.generator.skeleton.limbs
    return Targets(heatmaps, mask, crowd_fields(keypoints, weights, limbs, size, method.sigma, directions), mask)


def _erase(images: Array, rectangles: Array) -> Array:
    """Paint each rectangle in the mean colour, which is 0 once normalised."""
    left, top, right, bottom = rectangles.T[..., None, None, None]
    y, x = ((jnp.arange(side) + 0.5) / side for side in images.shape[1:3])
    inside = (left < x[:, None]) & (x[:, None] < right) & (top < y[:, None, None]) & (y[:, None, None] < bottom)
    return jnp.where(inside, 0.0, images)


def _vary_colour(rgb: Array, factors: Array) -> Array:
    brightness, contrast, saturation = factors.T[..., None, None, None]
    grey = rgb.mean(axis=-1, keepdims=True)
    mean = grey.mean(axis=(1, 2), keepdims=True)
    return jnp.clip(brightness * (mean + contrast * (grey - mean + saturation * (rgb - grey))), 0, 255)
