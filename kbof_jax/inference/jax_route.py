"""Prediction through JAX: on accelerators, and for validation, whose weights keep changing."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from kbof_jax.inference.decoding import decode_maps
from kbof_jax.inference.networks import detector_weights, find_boxes, find_maps
from kbof_jax.inference.route import Decoder, FindBoxes, Joints
from kbof_jax.media.crops import Crops
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.fixed_weights import fix_weights
from kbof_jax.weights.model_file import Model
from kbof_jax.weights.model_info import ModelInfo

_ACCELERATOR_BATCH = 16
_CPU_BATCH_PIXELS = 50_000
_BATCHES_UNDER_WAY = 2  # the host cuts and sends the next while the device works


class JaxRoute:
    def __init__(self, model: Model, arithmetic: Arithmetic) -> None:
        self.precision = arithmetic.operands
        self._find = partial(_find_joints, model.info, arithmetic, _on_device(fix_weights(model.variables, arithmetic)))
        self.batch_size = _cpu_batch_size(model.info) if arithmetic.tuned_for_cpu else _ACCELERATOR_BATCH

    def find_joints(self, batches: Iterable[Crops], flip_test: bool, decoder: Decoder) -> Iterator[Joints]:
        under_way: deque[tuple[Joints, int]] = deque()
        for crops in batches:
            under_way.append((self._find(_padded(crops, self.batch_size), flip_test, decoder), len(crops)))
            if len(under_way) > _BATCHES_UNDER_WAY:
                yield _fetch(*under_way.popleft())
        yield from (_fetch(*batch) for batch in under_way)


def jax_detector(arithmetic: Arithmetic) -> FindBoxes:
    return partial(_find_boxes, arithmetic, _on_device(detector_weights(arithmetic)))


def _cpu_batch_size(info: ModelInfo) -> int:
    """A CPU gains little from more than one full-size crop."""
    return max(1, min(32, _CPU_BATCH_PIXELS // (info.input_size[0] * info.input_size[1])))


def _padded(crops: Crops, batch_size: int) -> Crops:
    """Batches have one size, so that nothing compiles twice."""
    return crops if len(crops) == batch_size else np.pad(crops, ((0, batch_size - len(crops)), *[(0, 0)] * 3))


def _on_device(weights: Any) -> Any:
    return jax.device_put(weights, jax.local_devices()[0])


def _fetch(joints: Joints, count: int) -> Joints:
    return jax.tree.map(lambda array: array[:count], jax.device_get(joints))


_find_boxes = jax.jit(find_boxes, static_argnums=0)


@partial(jax.jit, static_argnums=(0, 1, 4, 5))
def _find_joints(
    info: ModelInfo, arithmetic: Arithmetic, weights: Any, crops: Array, flip_test: bool, decoder: Decoder
) -> Joints:
    views = jnp.concatenate([crops, crops[:, :, ::-1]]) if flip_test else crops
    return decode_maps(find_maps(info, arithmetic, weights, views), info, flip_test, decoder)
