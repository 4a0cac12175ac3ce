"""Running an ONNX graph on the CPU: with OpenVINO where it is installed, as on x86, and otherwise with ONNX Runtime."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from queue import SimpleQueue
from threading import Lock
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.process import core_count, cpu_features, cpu_has_bfloat16

if TYPE_CHECKING:
    from onnx import ModelProto

Compiled = Callable[..., dict[str, np.ndarray]]  # inputs and outputs go by name; any thread may call it


@dataclass(frozen=True)
class Form:
    """How a graph is to run."""

    bfloat16: bool = False  # for all that is not int8
    batch_size: int | None = None  # a fixed one gets faster kernels
    streams: int = 1  # the calls that run side by side, each on its share of the cores


class Runtime(Protocol):
    name: str
    has_bfloat16: bool
    identity: str  # all that a stored program depends on, besides its graph and form

    def compile(self, graph: ModelProto, form: Form) -> bytes:
        """A program to store."""

    def load(self, program: bytes, form: Form) -> Compiled: ...


@cache
def best_runtime() -> Runtime:
    return OpenVino() if find_spec("openvino") else OnnxRuntime()


class OpenVino:
    def __init__(self) -> None:
        self._library = _import_openvino()
        self._core, self._process = self._library.Core(), os.getpid()
        self._lock = Lock()
        self.has_bfloat16 = cpu_has_bfloat16()
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        self.name = f"OpenVINO {self._library.__version__.partition('-')[0]}"
        self.identity = f"{self._library.__version__} {processor} {sorted(cpu_features())}"

    def compile(self, graph: ModelProto, form: Form) -> bytes:
        from kbof_jax.export.int8 import is_quantised
        from kbof_jax.export.rewrites import int8_products_as_convolutions, polynomial_gelu

        int8 = is_quantised(graph)
        if int8 and cpu_features().isdisjoint({"avx512f", "avx_vnni"}):
            graph = int8_products_as_convolutions(graph)
        if int8 or form.bfloat16:
            graph = polynomial_gelu(graph)
        content, program = graph.SerializeToString(), io.BytesIO()
        with self._turn():
            model = self._core.read_model(content)
            if form.batch_size:
                model.reshape({port: [form.batch_size, *port.partial_shape[1:].to_shape()] for port in model.inputs})
            self._core.compile_model(model, "CPU", self._options(form)).export_model(program)
        return program.getvalue()

    def load(self, program: bytes, form: Form) -> Compiled:
        idle: SimpleQueue[Any] = SimpleQueue()
        with self._turn():
            compiled = self._core.import_model(io.BytesIO(program), "CPU", self._options(form))
            ports = {name: port for port in compiled.outputs for name in port.names}
            for _ in range(form.streams):
                idle.put(compiled.create_infer_request())

        def run(**inputs: np.ndarray) -> dict[str, np.ndarray]:
            self._refuse_fork()
            request = idle.get()
            try:
                with self._turn():
                    request.start_async(inputs)
                request.wait()
                with self._turn():
                    return {name: request.get_tensor(port).data.copy() for name, port in ports.items()}
            finally:
                idle.put(request)

        return run

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """OpenVINO's bindings deadlock on the GIL if two threads make a first call at once. Only waiting overlaps."""
        self._refuse_fork()
        with self._lock:
            yield

    def _refuse_fork(self) -> None:
        """A forked child would wait for ever on threads that it does not have."""
        if os.getpid() != self._process:
            raise UserError(
                "This process was forked from one that had loaded a model, so it cannot predict. Start workers with "
                "multiprocessing.get_context('spawn'), or load models only in the workers."
            )

    @staticmethod
    def _options(form: Form) -> dict[str, Any]:
        """Left to itself, OpenVINO lowers the precision. A program loaded with other options computes nonsense."""
        return {
            "INFERENCE_PRECISION_HINT": "bf16" if form.bfloat16 else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "NUM_STREAMS": str(form.streams),
            "ENABLE_CPU_PINNING": False,  # several graphs and processes share the cores
        }


class OnnxRuntime:
    def __init__(self) -> None:
        self._library = import_onnxruntime()
        self.has_bfloat16 = False
        self.name = self.identity = f"ONNX Runtime {self._library.__version__}"

    def compile(self, graph: ModelProto, form: Form) -> bytes:
        return graph.SerializeToString()

    def load(self, program: bytes, form: Form) -> Compiled:
        options = self._library.SessionOptions()
        options.intra_op_num_threads = core_count() - form.streams + 1  # each caller is one of them
        options.add_session_config_entry("session.force_spinning_stop", "1")  # several graphs take turns on the cores
        session = self._library.InferenceSession(program, options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(3)  # errors only
    return onnxruntime


def _import_openvino() -> Any:
    """Without its converter, which sends telemetry when it is imported. OpenVINO carries on where that is missing."""
    converter = "openvino.tools.ovc"
    is_hidden = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_hidden:
            del sys.modules[converter]
    return openvino
