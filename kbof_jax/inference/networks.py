"""The networks of prediction, as pure functions of fixed weights. Every route runs these."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.detr import Detr, DetrSpec
from kbof_jax.models.fixed_weights import as_variables, fix_weights, without_adapters
from kbof_jax.models.generator import Generator, normalise_pixels
from kbof_jax.models.specs import DETR_STRIDE
from kbof_jax.weights import hub
from kbof_jax.weights.built_in import DETR
from kbof_jax.weights.detr import convert_detr
from kbof_jax.weights.model_info import ModelInfo

_PERSON = 1


def find_maps(
    info: ModelInfo, arithmetic: Arithmetic, weights: Any, crops: UInt8[Array, "n h w 3"]
) -> dict[str, Array]:
    """The last stage's `heatmaps`, and any `fields`."""
    generator = Generator(without_adapters(info.generator), info.skeleton, arithmetic)
    maps: Any = generator.apply(as_variables(weights), normalise_pixels(crops))
    return {name: stages[-1] for name, stages in maps._asdict().items() if stages}


def detector_weights(arithmetic: Arithmetic) -> Any:
    return fix_weights(convert_detr(hub.read(DETR), DetrSpec()), arithmetic)


def find_boxes(
    arithmetic: Arithmetic, weights: Any, image: UInt8[Array, "1 h w 3"], size: Array
) -> Float[Array, "q 5"]:
    """Each query's box, and its chance of being a person. The picture, of `size`, lies at the image's top left."""

    def real(stride: int) -> Array:
        rows, columns = (stride * jnp.arange(image.shape[axis + 1] // stride) < size[axis] for axis in range(2))
        return rows[None, :, None] & columns

    images = jnp.where(real(1)[..., None], normalise_pixels(image), 0.0)
    found: Any = Detr(arithmetic).apply(as_variables(weights), images, real(DETR_STRIDE))
    logits, boxes = found
    return jnp.concatenate([boxes[0], jax.nn.softmax(logits[0])[:, _PERSON, None]], axis=-1)
