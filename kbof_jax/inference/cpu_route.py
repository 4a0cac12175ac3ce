"""Prediction on a CPU, through ONNX graphs. JAX loads only to make a graph that is not in the cache yet."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from kbof_jax.core.process import core_count
from kbof_jax.core.threads import map_ahead
from kbof_jax.export.compiled import load_compiled
from kbof_jax.export.runtimes import Compiled, Form, best_runtime
from kbof_jax.inference.route import Decoder, FindBoxes, Joints
from kbof_jax.media.crops import Crops
from kbof_jax.weights.model_info import ModelInfo, describe

if TYPE_CHECKING:
    from onnx import ModelProto

_CORES_A_STREAM = 4


class CpuRoute:
    """`key` names the content of the network that `make_graph` makes. `in_turn` suits one call after another."""

    batch_size = 1  # larger ones gain little, and would be mostly padding for a photo of one subject

    def __init__(
        self,
        info: ModelInfo,
        key: tuple,
        make_graph: Callable[[], ModelProto],
        bfloat16: bool,
        int8: bool,
        in_turn: bool,
    ) -> None:
        bfloat16 = bfloat16 and best_runtime().has_bfloat16
        self.precision = _lowest_precision(bfloat16, int8)
        # Cores share one crop's work badly, so several run side by side where there are several to run.
        streams = max(1 if in_turn else min(2, core_count()), core_count() // _CORES_A_STREAM)
        self._info, self._form = info, Form(bfloat16, self.batch_size, streams)
        self._network = load_compiled(key, make_graph, self._form)
        self._decoders: dict[tuple[bool, Decoder], Compiled] = {}
        self._lock = Lock()

    def find_maps(self, crops: Crops) -> dict[str, np.ndarray]:
        return self._network(crops=np.ascontiguousarray(crops))

    def find_joints(self, batches: Iterable[Crops], flip_test: bool, decoder: Decoder) -> Iterator[Joints]:
        decode = self._decoder(flip_test, decoder)

        def find(crops: Crops) -> Joints:
            maps = self.find_maps(crops)
            if flip_test:
                mirrored = self.find_maps(crops[:, :, ::-1])
                maps = {name: np.concatenate([maps[name], mirrored[name]]) for name in maps}
            return Joints(**decode(**maps))

        return map_ahead(find, batches, self._form.streams)

    def _decoder(self, flip_test: bool, decoder: Decoder) -> Compiled:
        """A graph of its own, as positions need float32."""

        def make_graph() -> ModelProto:
            from kbof_jax.inference.graphs import decoder_graph

            return decoder_graph(self._info, flip_test, decoder)

        with self._lock:
            if (flip_test, decoder) not in self._decoders:
                info = replace(self._info, training_data="", training_pictures="")  # so models of one design share it
                form = replace(self._form, bfloat16=False, batch_size=self.batch_size * (1 + flip_test))
                key = "decoder", describe(info), flip_test, decoder
                self._decoders[flip_test, decoder] = load_compiled(key, make_graph, form)
        return self._decoders[flip_test, decoder]


def cpu_detector(key: tuple, make_graph: Callable[[], ModelProto], bfloat16: bool, int8: bool) -> tuple[FindBoxes, str]:
    form = Form(bfloat16 and best_runtime().has_bfloat16)
    network = load_compiled(key, make_graph, form)
    return lambda image, size: network(image=image, size=size)["boxes"], _lowest_precision(form.bfloat16, int8)


def _lowest_precision(bfloat16: bool, int8: bool) -> str:
    return "int8" if int8 else "bfloat16" if bfloat16 else "float32"
