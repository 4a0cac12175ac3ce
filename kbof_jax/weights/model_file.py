"""The model file: a generator's weights in safetensors, with all that is needed to use them as JSON metadata."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from kbof_jax.core.crop import Size
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import write_atomically
from kbof_jax.models.generator import Generator
from kbof_jax.models.initial import variable_shapes
from kbof_jax.models.specs import TransformerSpec
from kbof_jax.weights import hub
from kbof_jax.weights.dinov2 import ENCODER, convert_dinov2, resize_positions
from kbof_jax.weights.model_info import ModelFile, ModelInfo, describe, read_model_file, read_safetensors
from kbof_jax.weights.torch_layers import Tensors, under


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    variables: dict[str, Any]  # the generator's "params", "batch_stats" and, if it has frozen weights, "base"


def save_model(path: Path, model: Model) -> None:
    write_atomically(path, encode_model(model))


def encode_model(model: Model) -> bytes:
    own = {name: tree for name, tree in model.variables.items() if not (name == "base" and model.info.base)}
    tensors = {name: np.ascontiguousarray(array) for name, array in flatten_dict(own, sep="/").items()}
    return safetensors.numpy.save(tensors, metadata={"kbof": describe(model.info)})


def load_model(name: str | Path) -> Model:
    """Read a built-in model, a model file, or the best model of a run's folder."""
    return decode_model(read_model_file(name))


def decode_model(file: ModelFile, input_size: Size | None = None) -> Model:
    """At its own input size, or at the one given."""
    info, tensors = read_safetensors(file)
    size, backbone = input_size or info.input_size, info.generator.backbone
    if size != info.input_size and isinstance(backbone, TransformerSpec):
        for name in {f"{collection}/{ENCODER}/positions" for collection in ("params", "base")} & tensors.keys():
            tensors[name] = resize_positions(tensors[name], backbone.patch, info.input_size, size)
    return assemble(replace(info, input_size=size), tensors, file.path)


def assemble(info: ModelInfo, tensors: Tensors, path: Path) -> Model:
    """A model from the tensors that its file holds, checked against its description."""
    backbone = info.generator.backbone
    try:
        shapes = flatten_dict(variable_shapes(Generator(info.generator, info.skeleton), info.blank_input), sep="/")
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise UserError(f"{path} describes a network that cannot be built. Copy it again.") from error
    if info.base and isinstance(backbone, TransformerSpec):
        base = under(f"base/{ENCODER}", convert_dinov2(hub.read(info.base), backbone, info.input_size))
        tensors = tensors | {name: tensor for name, tensor in base.items() if name in shapes}
    faulty = sorted(shapes.keys() ^ tensors.keys()) or [
        name for name, tensor in tensors.items() if tensor.shape != shapes[name].shape or not np.isfinite(tensor).all()
    ]
    if faulty:
        raise UserError(f"{path} has missing, misshapen or non-finite weights: {first_few(faulty)}. Copy it again.")
    return Model(info, unflatten_dict(tensors, sep="/"))
