"""The train step on this host's devices: jit for one, pmap for several."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kbof_jax.pipeline.batches import Batch
from kbof_jax.training.method import Method, TrainState
from kbof_jax.training.steps import Metrics, Phase, train_step

_AXIS = "batch"


class CompiledStep:
    """Called with a global batch. It consumes the state that it is given.

    Making one starts compilation on another thread, so that the input can start up meanwhile.
    """

    def __init__(self, method: Method, devices: Sequence[jax.Device], state: TrainState, example: Batch) -> None:
        self._devices = list(devices)
        if len(devices) == 1:
            step: Any = jax.jit(partial(train_step, method), donate_argnums=0)
        else:
            on_each = partial(train_step, replace(method, axis_name=_AXIS))
            step = jax.pmap(on_each, _AXIS, in_axes=(None, 0, None), out_axes=None, donate_argnums=0, devices=devices)
        pool = ThreadPoolExecutor(1)
        self._compiled: Future[Any] = pool.submit(step.lower(state, *self._arguments(example, Phase())).compile)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        """Return once compilation has ended."""
        self._compiled.result()

    def place(self, state: TrainState) -> TrainState:
        """A copy of the state, laid out as the step takes and returns it."""
        replicated = NamedSharding(Mesh(np.array(self._devices), (_AXIS,)), PartitionSpec())
        layout = replicated if len(self._devices) > 1 else self._devices[0]
        return jax.block_until_ready(jax.device_put(jax.tree.map(np.array, state), layout))

    def __call__(self, state: TrainState, batch: Batch, phase: Phase) -> tuple[TrainState, Metrics]:
        arguments = self._arguments(batch, phase)
        if len(self._devices) == 1:  # a CPU step whose arguments are still on their way moves to another thread's heap
            arguments = jax.block_until_ready(jax.device_put(arguments, self._devices[0]))
        return self._compiled.result()(state, *arguments)

    def _arguments(self, batch: Batch, phase: Phase) -> tuple[Batch, Phase]:
        if len(self._devices) > 1:
            batch = jax.tree.map(lambda array: array.reshape(len(self._devices), -1, *array.shape[1:]), batch)
        return batch, Phase(*np.array(phase, np.float32))
