"""The exported file: one ONNX graph from crops to keypoints, with all that is needed to use it as metadata."""

import json
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, helper

from kbof_jax.core.crop import BOX_PADDING, align_windows
from kbof_jax.core.errors import UserError
from kbof_jax.export.editing import Editor
from kbof_jax.export.graph import describe_tensor
from kbof_jax.weights.model_info import ModelFile, ModelInfo, describe, read_info

_DECODER = "decoder_"
_PLAIN_ATTRIBUTES = {getattr(AttributeProto, kind) for kind in ("FLOAT", "FLOATS", "INT", "INTS", "STRING")}


def encode_exported(info: ModelInfo, network: ModelProto, decoder: ModelProto) -> bytes:
    editor, decoder = Editor(network, ""), onnx.compose.add_prefix(decoder, _DECODER)
    editor.constants |= {constant.name: constant for constant in decoder.graph.initializer}
    editor.nodes += network.graph.node
    for tensor in decoder.graph.input:
        editor.add("Identity", tensor.name.removeprefix(_DECODER), name=tensor.name)
    editor.nodes += decoder.graph.node
    for tensor in decoder.graph.output:
        tensor.name = editor.add("Identity", tensor.name, name=tensor.name.removeprefix(_DECODER))
    model = editor.finish(decoder.graph.output)
    metadata = {"skeleton": json.dumps(_skeleton(info)), "crop": json.dumps(_crop_rule(info)), "kbof": describe(info)}
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def open_exported(file: ModelFile) -> tuple[ModelInfo, ModelProto]:
    """The graph is not checked yet."""
    try:
        model = onnx.load_from_string(file.content)
    except DecodeError as error:
        raise UserError(f"{file.path} is damaged or is no ONNX file. Copy the model again.") from error
    text = next((entry.value for entry in model.metadata_props if entry.key == "kbof"), None)
    return read_info(file.path, text), model


def read_exported(file: ModelFile) -> tuple[ModelInfo, ModelProto]:
    """The graph comes without its decoder, as the flip test and the limbs' scores need the maps."""
    info, model = open_exported(file)
    changed = UserError(f"{file.path} is damaged, or was changed after `kbof export` wrote it. Export the model again.")
    if not _is_self_contained(model):
        raise changed
    editor = Editor(model, "")
    editor.nodes += (n for n in model.graph.node if not any(x.startswith(_DECODER) for x in (*n.input, *n.output)))
    editor.inputs = [describe_tensor("crops", ("batch", *info.input_size, 3), np.uint8)]
    maps = [describe_tensor(name, ("batch", *shape), np.float32) for name, shape in info.map_shapes.items()]
    network = editor.finish(maps)
    try:
        onnx.checker.check_model(network, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise changed from error
    return info, network


def _is_self_contained(model: ModelProto) -> bool:
    """Standard operators only, and no tensor that names another file to read."""
    attributes = {attribute.type for node in model.graph.node for attribute in node.attribute}
    is_standard = attributes <= _PLAIN_ATTRIBUTES and not any(node.domain for node in model.graph.node)
    return is_standard and not any(tensor.data_location or tensor.external_data for tensor in model.graph.initializer)


def _skeleton(info: ModelInfo) -> dict[str, Any]:
    skeleton = info.skeleton
    return {"joints": skeleton.joints, "limbs": skeleton.limbs, "mirror_joints": skeleton.mirror_joints}


def _crop_rule(info: ModelInfo) -> dict[str, Any]:
    """Pixel p of a crop shows the photo at the box's centre + (p - centre) * step * padding * max(box / size)."""
    size = np.array(info.input_size[::-1])
    (window,) = align_windows(np.eye(2, 3)[None] * size[:, None], info.input_size, info.convention)
    step = window.diagonal() / size
    centre = (size - 1) / 2 - window[:, 2] / step
    padding = 1 if info.mode == "bottom_up" else BOX_PADDING
    return {"size": size.tolist(), "padding": padding, "centre": centre.tolist(), "step": step.tolist()}
