"""HRNet's weights, from the names and layouts that its authors, timm and MMPose share to ours."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from kbof_jax.models.specs import HRNetSpec
from kbof_jax.weights.torch_layers import Source, Tensors, stacked, under


def infer_hrnet(source: Source) -> HRNetSpec:
    """The widths and depths that the tensors show."""

    def count(prefix: str) -> int:
        return len({match[1] for name in source.tensors if (match := re.match(rf"{re.escape(prefix)}\.(\d+)\.", name))})

    def width(convolution: str) -> int:
        return len(source[f"{convolution}.weight"])

    stages = [stage for stage in range(2, 9) if count(f"stage{stage}")]
    return HRNetSpec(
        widths=(width("transition1.0.0"), *(width(f"transition{stage - 1}.{stage - 1}.0.0") for stage in stages)),
        modules=tuple(count(f"stage{stage}") for stage in stages),
        blocks=count("stage2.0.branches.0"),
        bottlenecks=count("layer1"),
        stem_width=width("conv1"),
        bottleneck_width=width("layer1.0.conv1"),
    )


def convert_hrnet(source: Source, spec: HRNetSpec) -> Tensors:
    """Every tensor of our `HRNet` with nearest upsampling, by its path without the collection."""

    def sequence(prefix: str) -> Tensors:
        return source.conv_norm(f"{prefix}.0", f"{prefix}.1")

    def module(prefix: str, branches: int, outputs: int) -> Tensors:
        tensors: Tensors = {}
        for i in range(branches):
            blocks = [source.residual_block(f"{prefix}.branches.{i}.{block}", 2) for block in range(spec.blocks)]
            tensors |= stacked(f"branch{i}", blocks)
        for i, j in np.ndindex(outputs, branches):
            tensors |= under(f"from{j}_to{i}", _resample(sequence, f"{prefix}.fuse_layers.{i}.{j}", i - j))
        return tensors

    bottlenecks: Sequence[Tensors] = [source.residual_block(f"layer1.{block}", 3) for block in range(spec.bottlenecks)]
    tensors = under("stem1", source.conv_norm("conv1", "bn1")) | under("stem2", source.conv_norm("conv2", "bn2"))
    tensors |= under("widen", bottlenecks[0]) | stacked("stage1", bottlenecks[1:])
    tensors |= under("transition0", sequence("transition1.0"))
    for new, count in enumerate(spec.modules, start=1):
        branches, is_last = new + 1, new == len(spec.modules)
        tensors |= under(f"transition{new}", sequence(f"transition{new}.{new}.0"))
        modules = [module(f"stage{branches}.{index}", branches, branches) for index in range(count - is_last)]
        tensors |= stacked(f"stage{branches}", modules)
        if is_last:
            tensors |= under("last_module", module(f"stage{branches}.{count - 1}", branches, 1))
    return tensors


def _resample(sequence: Callable[[str], Tensors], prefix: str, halvings: int) -> Tensors:
    if halvings <= 0:
        return under("project", sequence(prefix)) if halvings else {}
    names = [*(f"halve{index}" for index in range(halvings - 1)), "project"]
    return {
        path: tensor
        for index, name in enumerate(names)
        for path, tensor in under(name, sequence(f"{prefix}.{index}")).items()
    }
