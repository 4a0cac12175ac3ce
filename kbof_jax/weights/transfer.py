"""Carrying a generator's heads over to another skeleton, or to other stages, by what each channel means."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from kbof_jax.core.joint_names import match_joints
from kbof_jax.weights.model_info import ModelInfo
from kbof_jax.weights.torch_layers import Tensors

Channels = Sequence[Hashable]

_READ_THE_INPUT = ("scale0/kernel", "pooled/kernel")
_OUTPUT_KERNEL = "output/output_kernel"


class Transfer(NamedTuple):
    tensors: Tensors
    stages: list[str]  # those that were kept
    joints: list[str]  # whose heatmaps were kept
    limbs: int  # how many limbs' fields were kept


class _Stage(NamedTuple):
    inputs: Channels  # after the backbone's features
    outputs: Channels


def transfer_heads(tensors: Tensors, old: ModelInfo, new: ModelInfo) -> Transfer:
    """The heads' weights, in the new model's shapes. What has no counterpart is zero: it says and reads nothing yet."""
    matches = match_joints(new.skeleton.joints, old.skeleton.joints)
    before = _stages(old, range(len(old.skeleton.joints)))
    after = _stages(new, [matches.get(joint, -1 - joint) for joint in range(len(new.skeleton.joints))])
    same_design = (
        old.generator.head == new.generator.head or old.generator.head.kind == new.generator.head.kind == "off"
    )
    stages = [name for name in after if name in before] if same_design else []

    kept = {}
    for path, tensor in tensors.items():
        name, _, layer = path.partition("/")
        if name not in stages:
            continue
        if layer in _READ_THE_INPUT or (layer == _OUTPUT_KERNEL and new.generator.head.kind == "off"):
            features = list(range(tensor.shape[-2] - len(before[name].inputs)))
            tensor = _select(tensor, -2, [*features, *before[name].inputs], [*features, *after[name].inputs])
        if layer.startswith("output/"):
            tensor = _select(tensor, -1, before[name].outputs, after[name].outputs)
        kept[path] = tensor

    joints = [new.skeleton.joints[joint] for joint in matches if "heatmap0" in stages]
    fields = set(before["field0"].outputs) if "field0" in stages else set()
    limbs = sum((matches.get(a), matches.get(b), "x") in fields for a, b in new.skeleton.limbs)
    return Transfer(kept, stages, joints, limbs)


def _stages(info: ModelInfo, joints: Sequence[int]) -> dict[str, _Stage]:
    """What each stage reads and writes, as `Generator` chains them. `joints` gives each joint its identity."""
    spec = info.generator
    # A field points from one joint to another, so a limb that is listed backwards finds its own in the other direction.
    ways = [way for a, b in info.skeleton.limbs for way in ((a, b), (b, a))[: spec.field_directions]]
    fields = [(joints[start], joints[end], axis) for start, end in ways for axis in "xy"]
    kinds: list[tuple[str, int, Channels]] = [
        ("field", spec.field_stages, fields),
        ("heatmap", spec.heatmap_stages, joints),
    ]
    stages: dict[str, _Stage] = {}
    guide: list[Hashable] = []
    for kind, count, outputs in kinds[::-1] if spec.heatmaps_first else kinds:
        as_inputs: list[Hashable] = [(kind, channel) for channel in outputs]
        for index in range(count if outputs else 0):
            stages[f"{kind}{index}"] = _Stage(guide + (as_inputs if index else []), outputs)
        guide = as_inputs
    return stages


def _select(tensor: np.ndarray, axis: int, old: Channels, new: Channels) -> np.ndarray:
    places = {channel: index for index, channel in enumerate(old)}
    padded = np.insert(tensor, len(old), 0, axis=axis)
    return padded.take([places.get(channel, len(old)) for channel in new], axis=axis)
