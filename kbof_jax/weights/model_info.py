"""All that is needed to use a model's weights, and the files that hold it. Nothing here loads JAX."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from kbof_jax.core.crop import Convention, Size
from kbof_jax.core.errors import UserError
from kbof_jax.core.files import read_bytes
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.core.typed import Within, from_plain
from kbof_jax.models.specs import GeneratorSpec

FORMAT_VERSION = 4
MODEL_FILE = "model.safetensors"
BUILT_IN = {"starter": Path(__file__).with_name("starter.safetensors")}

Mode = Literal["top_down", "bottom_up"]
Side = Annotated[int, Within(16, 4096)]
Sigma = Annotated[float, Within(1.5, 16)]


@dataclass(frozen=True)
class HubWeights:
    """Names a repository's weights by their content, as its main branch may move."""

    repository: str
    sha256: str


@dataclass(frozen=True)
class ModelInfo:
    generator: GeneratorSpec
    skeleton: Skeleton
    input_size: tuple[Side, Side]  # height, width
    sigma: Sigma
    training_data: str
    trained_on_mirrors: bool = True
    convention: Convention = "centred"
    mode: Mode = "top_down"
    default_boxes: Literal["detect", "whole"] = "whole"  # the detector finds only people, and only in photos
    base: HubWeights | None = None  # where the collection "base" comes from, if the file leaves it out
    training_pictures: str = field(default="", repr=False)  # their marks, those of the models it started from too
    scored_in_bfloat16: bool = False  # only then is bfloat16 its default

    @property
    def map_size(self) -> Size:
        return self.generator.backbone.map_size(self.input_size)

    @property
    def can_flip(self) -> bool:
        """A model that never saw a mirrored crop would only spoil its heatmaps with those of one."""
        return self.trained_on_mirrors and self.skeleton.mirror_joints is not None

    @property
    def most_subjects(self) -> int:
        """The peaks that bottom-up decoding keeps of each joint. Scoring their pairs costs the square of it."""
        cells = self.map_size[0] * self.map_size[1]
        return min(cells, 64 if cells > 48 * 48 else 32)

    @property
    def has_fields(self) -> bool:
        return bool(self.generator.field_directions and self.skeleton.limbs)

    @property
    def map_shapes(self) -> dict[str, tuple[int, int, int]]:
        """Those of one crop's heatmaps and any fields."""
        fields = 2 * self.generator.field_directions * len(self.skeleton.limbs)
        depths = {"heatmaps": len(self.skeleton.joints), "fields": fields}
        return {name: (*self.map_size, depth) for name, depth in depths.items() if depth}

    @property
    def blank_input(self) -> np.ndarray:
        """A stand-in for one input, which takes no memory."""
        return np.broadcast_to(np.float32(0), (1, *self.input_size, 3))


@dataclass(frozen=True)
class ModelFile:
    """A file as it was read at one moment: a run may replace its model at any time."""

    path: Path
    content: bytes = field(repr=False)

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix.lower() == ".onnx"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def read_model_file(name: str | Path) -> ModelFile:
    """A built-in model, a model file, or the best model of a run's folder."""
    path = BUILT_IN.get(name, Path(name)) if isinstance(name, str) else name
    if path.is_dir():
        path = path / MODEL_FILE
    if not path.is_file():
        raise UserError(
            f"There is no model at {path}. Give 'starter', a .safetensors or .onnx file, or a trained run's folder."
        )
    if path.suffix.lower() in (".pth", ".pt"):
        raise UserError(f"{path} is a PyTorch checkpoint. Convert it first: kbof import {path} --out model.safetensors")
    return ModelFile(path, read_bytes(path))


def read_safetensors(file: ModelFile) -> tuple[ModelInfo, dict[str, np.ndarray]]:
    if file.is_onnx:
        raise UserError(f"{file.path} can only predict. Give the .safetensors model that it was exported from.")
    try:
        tensors = safetensors.numpy.load(file.content)
    except (SafetensorError, KeyError) as error:
        raise UserError(f"{file.path} is damaged or is no safetensors file ({error}). Copy the model again.") from error
    header = json.loads(file.content[8 : 8 + int.from_bytes(file.content[:8], "little")])  # `load` drops the metadata
    return read_info(file.path, (header.get("__metadata__") or {}).get("kbof")), tensors


def load_info(name: str | Path) -> ModelInfo:
    return read_safetensors(read_model_file(name))[0]


def read_info(path: Path, text: str | None) -> ModelInfo:
    try:
        description = json.loads(text or "null")
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Copy the model again.") from error
    if not isinstance(description, dict):
        raise UserError(f"{path} is not a kbof model: it has no kbof metadata. Give one that kbof wrote.")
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
