"""Turning an HRNet pose checkpoint, from its authors or from MMPose, into one of our models."""

import hashlib
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.core.crop import Convention, Size
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.skeleton import COCO, DEFAULT_SIGMA, MPII, Skeleton
from kbof_jax.core.typed import from_plain
from kbof_jax.models.specs import GeneratorSpec, HeadSpec, HRNetSpec
from kbof_jax.weights.hrnet import convert_hrnet, infer_hrnet
from kbof_jax.weights.hub import read_tensors
from kbof_jax.weights.model_file import Model, assemble
from kbof_jax.weights.model_info import ModelInfo
from kbof_jax.weights.torch_file import read_checkpoint
from kbof_jax.weights.torch_layers import Source, collection_of, under

_WRAPPER = re.compile(r"^(module\.)?(backbone\.|head\.|keypoint_head\.)?")
# Counters, MMPose's pixel statistics, and the last module's coarser outputs, which no pose network reads.
_NOT_NEEDED = re.compile(r"num_batches_tracked$|^data_preprocessor\.|\.fuse_layers\.[1-9]")
_KNOWN_SKELETONS = {17: ("COCO", COCO, (256, 192)), 16: ("MPII", MPII, (256, 256))}


def import_checkpoint(
    path: Path, convention: Convention | None = None, input_size: Size | None = None
) -> tuple[Model, list[str]]:
    """The model, and a sentence for each thing that the file did not say and that was assumed."""
    saved = read_tensors(path) if path.suffix == ".safetensors" else read_checkpoint(path)
    state, meta = _state_and_meta(saved, path)
    source = Source(str(path), {_WRAPPER.sub("", name): tensor for name, tensor in state.items()})
    try:
        backbone = infer_hrnet(source)
        tensors = under("backbone", convert_hrnet(source, backbone))
        _check_is_pose_network(source, backbone)
        output = {"output_kernel": source.kernel("final_layer"), "bias": source["final_layer.bias"]}
    except (ValueError, TypeError, IndexError) as error:
        raise UserError(f"{path} has HRNet's names, but tensors of other shapes. Check the file.") from error
    tensors |= under("heatmap0/output", output)

    notes: list[str] = []
    joints = output["bias"].size
    skeleton = _skeleton(meta.get("dataset_meta"), joints, path, notes)
    config = "\n".join(str(meta.get(key) or "") for key in ("cfg", "config"))
    names = f"{meta.get('experiment_name', '')} {meta.get('exp_name', '')} {path.name}".lower()
    is_mmpose = any("backbone." in name for name in state)
    size = input_size or _input_size(config, names, joints, path, notes)
    if any(side % backbone.size_multiple for side in size):
        raise UserError(
            f"{path} needs an input in multiples of {backbone.size_multiple}, not {size}. Pass --input-size."
        )
    info = ModelInfo(
        GeneratorSpec(backbone, "nearest", HeadSpec("off"), fields="off"),
        skeleton,
        size,
        sigma=2.0,  # MMPose decodes with this blur whatever the targets' was
        training_data=training_data_of(path),
        convention=convention or _convention(config, names, is_mmpose, path, notes),
        default_boxes="detect" if skeleton.is_human else "whole",
    )
    info = from_plain(ModelInfo, asdict(info), str(path))  # checks it as loading will
    return assemble(info, {f"{collection_of(name)}/{name}": tensor for name, tensor in tensors.items()}, path), notes


def training_data_of(checkpoint: Path) -> str:
    with checkpoint.open("rb") as file:
        return f"that of the imported checkpoint with SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _state_and_meta(saved: Any, path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    outer = saved if isinstance(saved, dict) else {}
    state = next((outer[key] for key in ("state_dict", "model") if isinstance(outer.get(key), dict)), outer)
    tensors = {name: value for name, value in state.items() if isinstance(name, str) and isinstance(value, np.ndarray)}
    if not any(name.endswith("transition1.0.0.weight") for name in tensors):
        raise UserError(f"{path} holds no HRNet. Give a top-down HRNet pose checkpoint from its authors or MMPose.")
    return tensors, outer["meta"] if isinstance(outer.get("meta"), dict) else {}


def _check_is_pose_network(source: Source, backbone: HRNetSpec) -> None:
    """Leaving out a layer would give a model that runs, and is wrong."""
    if "classifier.weight" in source.tensors:
        raise UserError(f"{source.name} is an image classifier, with no joints. Give a pose checkpoint.")
    unread = source.tensors.keys() - source.used - {"final_layer.weight", "final_layer.bias"}
    extra = sorted(name for name in unread if not _NOT_NEEDED.search(name))
    if extra or source["final_layer.weight"].shape[1:] != (backbone.widths[0], 1, 1):
        raise UserError(
            f"{source.name} is not a plain top-down HRNet: it has {first_few(extra or ['another last layer'])}. "
            "Give one whose head is a single 1x1 convolution."
        )


def _skeleton(described: Any, joints: int, path: Path, notes: list[str]) -> Skeleton:
    if isinstance(described, dict) and "keypoint_id2name" in described:
        try:
            names = [described["keypoint_id2name"][index] for index in range(len(described["keypoint_id2name"]))]
            limbs = np.array(described.get("skeleton_links", []), int).reshape(-1, 2)
            sigmas = np.array(described.get("sigmas", []), float).round(6).tolist() or [DEFAULT_SIGMA] * len(names)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} has a damaged dataset_meta. Save its state_dict alone and import that.") from error
        if len(names) != joints:
            raise UserError(f"{path} names {len(names)} joints but has {joints} maps. Give a top-down heatmap model.")
        return Skeleton(tuple(names), tuple((a, b) for a, b in limbs.tolist()), tuple(sigmas))
    if joints in _KNOWN_SKELETONS:
        name, skeleton, _ = _KNOWN_SKELETONS[joints]
        notes.append(f"It does not name its {joints} joints, so they are taken to be {name}'s.")
        return skeleton
    notes.append(f"It does not name its {joints} joints, so they are numbered, with no limbs and no flip test.")
    return Skeleton(tuple(f"joint_{index}" for index in range(joints)), (), (DEFAULT_SIGMA,) * joints)


def _input_size(config: str, names: str, joints: int, path: Path, notes: list[str]) -> Size:
    if found := re.search(r"(?:input|image)_size\s*=\s*[(\[]\s*(\d+)\s*,\s*(\d+)", config):
        return int(found[2]), int(found[1])  # MMPose writes the width first
    if found := re.search(r"(?<!\d)(\d{2,4})x(\d{2,4})(?!\d)", names):
        return int(found[1]), int(found[2])
    if joints not in _KNOWN_SKELETONS:
        raise UserError(f"{path} does not say what size of crop it takes. Pass it, as in --input-size 256x192.")
    height, width = _KNOWN_SKELETONS[joints][2]
    notes.append(f"It does not say what size of crop it takes. If not {height}x{width}, pass --input-size.")
    return height, width


def _convention(config: str, names: str, is_mmpose: bool, path: Path, notes: list[str]) -> Convention:
    if re.search(r"UDPHeatmap|use_udp\s*=\s*True", config):
        return "udp"
    if re.search(r"MSRAHeatmap|TopDownGenerateTarget", config):
        return "classic"
    if "udp" in names:
        return "udp"
    if is_mmpose and "hrnet" not in names:  # MMPose names every UDP model so, but this file has lost its name
        raise UserError(f"{path} does not say how its crops are laid out. Pass --convention udp or classic.")
    notes.append("Nothing in it mentions UDP, so its convention is taken to be classic. If not, pass --convention udp.")
    return "classic"
