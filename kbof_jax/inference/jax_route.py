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
        self._info, weights = model.info, _on_device(fix_weights(model.variables, arithmetic))
        self._network = partial(_find_maps, model.info, arithmetic, weights)
        self.batch_size = _cpu_batch_size(model.info) if arithmetic.tuned_for_cpu else _ACCELERATOR_BATCH

    def find_maps(self, crops: Crops) -> dict[str, np.ndarray]:
        return _fetch(self._network(_padded(crops, self.batch_size)), len(crops))

    def find_joints(self, batches: Iterable[Crops], flip_test: bool, decoder: Decoder) -> Iterator[Joints]:
        under_way: deque[tuple[Joints, int]] = deque()
        for crops in batches:
            padded = _padded(crops, self.batch_size)
            views = [self._network(view) for view in (padded, padded[:, :, ::-1])[: 1 + flip_test]]
            under_way.append((_decode(self._info, decoder, views), len(crops)))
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


def _fetch[Arrays](arrays: Arrays, count: int) -> Arrays:
    return jax.tree.map(lambda array: array[:count], jax.device_get(arrays))


_find_boxes = jax.jit(find_boxes, static_argnums=0)
_find_maps = jax.jit(find_maps, static_argnums=(0, 1))


@partial(jax.jit, static_argnums=(0, 1))
def _decode(info: ModelInfo, decoder: Decoder, views: list[dict[str, Array]]) -> Joints:
    """A second view is the mirror image, for the flip test."""
    return decode_maps(info, len(views) > 1, decoder, **jax.tree.map(lambda *maps: jnp.concatenate(maps), *views))
