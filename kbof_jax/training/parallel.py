"""The train step on this host's devices: jit for one, pmap for several."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kbof_jax.pipeline.batches import Batch
from kbof_jax.training.method import Method, TrainState
from kbof_jax.training.steps import Metrics, Phase, train_step

_AXIS = "batch"


class CompiledStep:
    """Called with a global batch. It consumes the state that it is given."""

    def __init__(self, method: Method, devices: Sequence[jax.Device]) -> None:
        self._devices = list(devices)
        if len(devices) == 1:
            self._step = jax.jit(partial(train_step, method), donate_argnums=0)
        else:
            step = partial(train_step, replace(method, axis_name=_AXIS))
            self._step = jax.pmap(
                step, _AXIS, in_axes=(None, 0, None), out_axes=None, donate_argnums=0, devices=devices
            )

    def place(self, state: TrainState) -> TrainState:
        """A copy of the state, laid out as the step returns it, so that the step compiles once."""
        replicated = NamedSharding(Mesh(np.array(self._devices), (_AXIS,)), PartitionSpec())
        return jax.device_put(jax.tree.map(np.array, state), replicated if len(self._devices) > 1 else self._devices[0])

    def __call__(self, state: TrainState, batch: Batch, phase: Phase) -> tuple[TrainState, Metrics]:
        if len(self._devices) > 1:
            batch = jax.tree.map(lambda array: array.reshape(len(self._devices), -1, *array.shape[1:]), batch)
        return self._step(state, batch, Phase(*(np.float32(value) for value in np.array(phase))))
