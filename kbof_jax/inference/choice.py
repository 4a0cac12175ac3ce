"""The fastest way to run each network on this machine, at a precision that is known to keep its accuracy."""

from dataclasses import replace
from typing import TYPE_CHECKING

import safetensors.numpy

from kbof_jax.core.crop import Size
from kbof_jax.core.errors import UserError
from kbof_jax.core.process import is_cpu_only
from kbof_jax.inference.cpu_route import CpuRoute, cpu_detector
from kbof_jax.inference.route import FindBoxes, Precision, Route
from kbof_jax.weights.built_in import DETR, read_ranges
from kbof_jax.weights.model_info import ModelFile, ModelInfo, read_safetensors

if TYPE_CHECKING:
    from onnx import ModelProto

    from kbof_jax.models.arithmetic import Arithmetic


def describe_file(file: ModelFile, input_size: Size | None = None) -> ModelInfo:
    """The model, at another input size if one is given."""
    if not file.is_onnx:
        info = read_safetensors(file)[0]
        return info if input_size is None else _resized(info, input_size)
    if input_size:
        raise UserError(f"{file.path} has its input size built in. Give the model that it was exported from.")
    from kbof_jax.inference.onnx_file import open_exported

    return open_exported(file)[0]


def choose_route(file: ModelFile, info: ModelInfo, precision: Precision, in_turn: bool = False) -> Route:
    if file.is_onnx:
        return _exported_route(file, precision, in_turn)
    ranges = read_ranges(file.digest) if precision == "auto" else None
    bfloat16 = precision == "bfloat16" or (precision == "auto" and (info.scored_in_bfloat16 or bool(ranges)))
    if arithmetic := _accelerator_arithmetic(bfloat16):
        from kbof_jax.inference.jax_route import JaxRoute
        from kbof_jax.weights.model_file import decode_model

        return JaxRoute(decode_model(file, info.input_size), arithmetic)

    def make_graph() -> ModelProto:
        from kbof_jax.inference.graphs import network_graph
        from kbof_jax.weights.model_file import decode_model

        return _quantised(network_graph(decode_model(file, info.input_size)), ranges)

    return CpuRoute(info, (file.digest, info.input_size, ranges), make_graph, bfloat16, bool(ranges), in_turn)


def choose_detector(precision: Precision) -> tuple[FindBoxes, str]:
    """With the lowest precision that its products use."""
    if arithmetic := _accelerator_arithmetic(precision != "float32"):
        from kbof_jax.inference.jax_route import jax_detector

        return jax_detector(arithmetic), arithmetic.operands
    ranges = read_ranges(DETR.sha256) if precision == "auto" else None

    def make_graph() -> ModelProto:
        from kbof_jax.inference.graphs import detector_graph

        return _quantised(detector_graph(), ranges)

    return cpu_detector((DETR.sha256, ranges), make_graph, precision != "float32", int8=bool(ranges))


def _resized(info: ModelInfo, size: Size) -> ModelInfo:
    if info.mode != "bottom_up":
        raise UserError("A top-down model's crops have a fixed size. To find smaller people, raise --detector-size.")
    if any(side % (multiple := info.generator.backbone.size_multiple) for side in size):
        nearest = "x".join(str(multiple * max(1, round(side / multiple))) for side in size)
        raise UserError(f"This model needs an input size in multiples of {multiple}. Try {nearest}.")
    return replace(info, input_size=size)


def _exported_route(file: ModelFile, precision: Precision, in_turn: bool) -> Route:
    from kbof_jax.export.int8 import is_quantised
    from kbof_jax.inference.onnx_file import read_exported

    info, network = read_exported(file)
    int8 = is_quantised(network)
    if int8 and precision == "float32":
        raise UserError(f"{file.path} holds int8 weights. For float32, give the model that it was exported from.")
    bfloat16 = precision == "bfloat16" or (precision == "auto" and info.scored_in_bfloat16)
    return CpuRoute(info, (file.digest,), lambda: network, bfloat16, int8, in_turn)


def _accelerator_arithmetic(bfloat16: bool) -> Arithmetic | None:
    if is_cpu_only():
        return None
    from kbof_jax.models.arithmetic import choose_arithmetic

    arithmetic = choose_arithmetic("auto" if bfloat16 else "float32")
    return None if arithmetic.tuned_for_cpu else arithmetic


def _quantised(graph: ModelProto, ranges: bytes | None) -> ModelProto:
    from kbof_jax.export.int8 import quantise

    return quantise(graph, safetensors.numpy.load(ranges)) if ranges else graph
