"""The model file: a generator's weights in safetensors, with all that is needed to use them as JSON metadata."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from kbof_jax.core.crop import Convention, Size
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import write_atomically
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.core.typed import Within, from_plain
from kbof_jax.models.generator import Generator
from kbof_jax.models.initial import variable_shapes
from kbof_jax.models.specs import GeneratorSpec, TransformerSpec
from kbof_jax.weights import hub
from kbof_jax.weights.dinov2 import ENCODER, convert_dinov2
from kbof_jax.weights.torch_layers import Tensors, under

FORMAT_VERSION = 3
MODEL_FILE = "model.safetensors"
BUILT_IN = {"starter": Path(__file__).with_name("starter.safetensors")}

Side = Annotated[int, Within(16, 4096)]
Sigma = Annotated[float, Within(1.5, 16)]


@dataclass(frozen=True)
class ModelInfo:
    generator: GeneratorSpec
    skeleton: Skeleton
    input_size: tuple[Side, Side]  # height, width
    sigma: Sigma
    training_data: str
    trained_on_mirrors: bool = True
    convention: Convention = "centred"
    mode: Literal["top_down"] = "top_down"
    default_boxes: Literal["detect", "whole"] = "whole"  # the detector finds only people, and only in photos
    base: hub.HubWeights | None = None  # where the collection "base" comes from, if the file leaves it out
    training_pictures: str = field(default="", repr=False)  # their marks, those of the models it started from too

    @property
    def map_size(self) -> Size:
        return self.generator.backbone.map_size(self.input_size)

    @property
    def image_shape(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, *self.input_size, 3), np.float32)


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
    with _opened(name) as (path, info, file):
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    return assemble(info, tensors, path)


def load_info(name: str | Path) -> ModelInfo:
    with _opened(name) as (_, info, _):
        return info


@contextmanager
def _opened(name: str | Path) -> Iterator[tuple[Path, ModelInfo, Any]]:
    path = BUILT_IN.get(name, Path(name)) if isinstance(name, str) else name
    if path.is_dir():
        path = path / MODEL_FILE
    if not path.is_file():
        raise UserError(
            f"There is no model at {path}. Give 'starter', a .safetensors file, or a run's folder once it has one."
        )
    if path.suffix.lower() in (".pth", ".pt"):
        raise UserError(f"{path} is a PyTorch checkpoint. Convert it first: kbof import {path} --out model.safetensors")
    try:
        with safe_open(path, "numpy") as file:
            yield path, read_info(path, (file.metadata() or {}).get("kbof")), file
    except (SafetensorError, OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged or is no safetensors file ({error}). Copy the model again.") from error


def assemble(info: ModelInfo, tensors: Tensors, path: Path) -> Model:
    """A model from the tensors that its file holds, checked against its description."""
    backbone = info.generator.backbone
    try:
        shapes = flatten_dict(variable_shapes(Generator(info.generator, info.skeleton), info.image_shape), sep="/")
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


def read_info(path: Path, text: str | None) -> ModelInfo:
    description = json.loads(text or "null")
    if not isinstance(description, dict):
        raise UserError(f"{path} is not a kbof model: it has no kbof metadata. Give one from `kbof train` or `import`.")
    version = description.pop("format_version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has model format {version}, but this version reads up to {FORMAT_VERSION}. Upgrade kbof-jax."
        )
    info = from_plain(ModelInfo, description, f"{path}: model")
    if not re.fullmatch(r"[A-Za-z0-9+/]*={0,2}", info.training_pictures) or len(info.training_pictures) % 4:
        raise UserError(f"{path} has a damaged list of training pictures. Copy it again.")
    if version == 1 and info.skeleton.is_human and not info.training_data.startswith("figures/"):
        return replace(info, default_boxes="detect")
    return info


def describe(info: ModelInfo) -> str:
    """The JSON text that `read_info` reads."""
    return json.dumps({"format_version": FORMAT_VERSION, **asdict(info)})
