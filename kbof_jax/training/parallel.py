"""The train step on the job's devices: jit for one, pmap for several, on any number of hosts."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from kbof_jax.core import hosts
from kbof_jax.pipeline.batches import Batch
from kbof_jax.training.memory import check_memory
from kbof_jax.training.method import Method, TrainState
from kbof_jax.training.steps import Metrics, Phase, train_step

_AXIS = "batch"


class CompiledStep:
    """Called with this host's share of a batch. It consumes the state that it is given.

    Making one starts compilation on another thread, so that the input can start up meanwhile.
    """

    def __init__(self, method: Method, devices: Sequence[jax.Device], state: TrainState, example: Batch) -> None:
        devices = sorted(devices, key=lambda device: device.process_index)  # as the hosts' shares lie in a batch
        self._is_parallel = len(devices) > 1
        self._local = [device for device in devices if device.process_index == jax.process_index()]
        if self._is_parallel:
            on_each = partial(train_step, replace(method, axis_name=_AXIS))
            self._step: Any = jax.pmap(
                on_each, _AXIS, in_axes=(None, 0, None), out_axes=None, donate_argnums=0, devices=devices
            )
        else:
            self._step = jax.jit(partial(train_step, method), donate_argnums=0)
        lowered = self._step.lower(state, *self._arguments(example, Phase()))
        pool = ThreadPoolExecutor(1)
        self._compiled: Future[Any] = pool.submit(lowered.compile)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        """Return once compilation has ended on every host. Raises if the step cannot fit in memory."""
        check_memory(self._compiled.result(), self._local)
        hosts.gather("compiling")

    def place(self, state: TrainState) -> TrainState:
        """A copy of the state, laid out as the step takes and returns it."""
        replicated = NamedSharding(Mesh(np.array(self._local), (_AXIS,)), PartitionSpec())
        layout = replicated if self._is_parallel else self._local[0]
        return jax.block_until_ready(jax.device_put(jax.tree.map(np.array, state), layout))

    def __call__(self, state: TrainState, batch: Batch, phase: Phase) -> tuple[TrainState, Metrics]:
        arguments = self._arguments(batch, phase)
        if not self._is_parallel:  # a CPU step whose arguments are still on their way moves to another thread's heap
            arguments = jax.block_until_ready(jax.device_put(arguments, self._local[0]))
        # Only pmap's own call joins the hosts' shares. It finds the step already compiled.
        return (self._step if hosts.count() > 1 else self._compiled.result())(state, *arguments)

    def _arguments(self, batch: Batch, phase: Phase) -> tuple[Batch, Phase]:
        if self._is_parallel:
            batch = jax.tree.map(lambda array: array.reshape(len(self._local), -1, *array.shape[1:]), batch)
        return batch, Phase(*np.array(phase, np.float32))
