"""The model file: a generator's weights in safetensors, with all that is needed to use them as JSON metadata."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from kbof_jax.core.crop import Size
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import write_atomically
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.core.typed import Within, from_plain
from kbof_jax.models.generator import Generator
from kbof_jax.models.initial import variable_shapes
from kbof_jax.models.specs import GeneratorSpec

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"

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
    convention: Literal["centred"] = "centred"
    mode: Literal["top_down"] = "top_down"

    @property
    def map_size(self) -> Size:
        stride = self.generator.backbone.stride
        return self.input_size[0] // stride, self.input_size[1] // stride

    @property
    def image_shape(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, *self.input_size, 3), np.float32)


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    variables: dict[str, Any]  # the generator's "params" and "batch_stats"


def save_model(path: Path, model: Model) -> None:
    tensors = {name: np.ascontiguousarray(array) for name, array in flatten_dict(model.variables, sep="/").items()}
    description = json.dumps({"format_version": FORMAT_VERSION, **asdict(model.info)})
    write_atomically(path, safetensors.numpy.save(tensors, metadata={"kbof": description}))


def load_model(path: Path) -> Model:
    """Read a model file, or the best model of a run's folder."""
    if path.is_dir():
        path = path / MODEL_FILE
    if not path.is_file():
        raise UserError(f"There is no model at {path}. Give a .safetensors file, or a run's folder once it has one.")
    try:
        with safe_open(path, "numpy") as file:
            info = _read_info(path, (file.metadata() or {}).get("kbof"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, OSError, ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged or is no safetensors file ({error}). Copy the model again.") from error

    shapes = flatten_dict(variable_shapes(Generator(info.generator, info.skeleton), info.image_shape), sep="/")
    faulty = sorted(shapes.keys() ^ tensors.keys()) or [
        name for name, tensor in tensors.items() if tensor.shape != shapes[name].shape or not np.isfinite(tensor).all()
    ]
    if faulty:
        raise UserError(f"{path} has missing, misshapen or non-finite weights: {first_few(faulty)}. Copy it again.")
    return Model(info, unflatten_dict(tensors, sep="/"))


def _read_info(path: Path, text: str | None) -> ModelInfo:
    description = json.loads(text or "null")
    if not isinstance(description, dict):
        raise UserError(f"{path} is not a kbof model: it has no kbof metadata. Give a file that `kbof train` wrote.")
    version = description.pop("format_version", None)
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has model format {version}, but this version reads {FORMAT_VERSION}. Upgrade kbof-jax."
        )
    return from_plain(ModelInfo, description, f"{path}: model")
