"""What a network is made of, as plain values that a recipe sets and a model file stores."""

from dataclasses import dataclass
from typing import Annotated, Literal

from kbof_jax.core.crop import Size
from kbof_jax.core.typed import Within

# "gated" is nearest plus a learned share of the Gaussian kind, which starts at zero.
Upsampling = Literal["nearest", "gaussian", "gated"]
FieldKind = Literal["off", "one_way", "two_way"]
Width = Annotated[int, Within(2, 4096)]
Depth = Annotated[int, Within(0, 64)]
Stages = Annotated[int, Within(1, 8)]
Rank = Annotated[int, Within(0, 1024)]
NeckScale = Annotated[int, Within(1, 7)]

DETR_STRIDE = 32
_HRNET_STRIDE = 4


@dataclass(frozen=True)
class HRNetSpec:
    widths: tuple[Width, ...]  # of the branches, finest first
    modules: tuple[Annotated[int, Within(1, 64)], ...]  # in the stages with 2, 3... branches
    blocks: Depth  # in each branch of a module
    bottlenecks: Depth
    stem_width: Width = 64
    bottleneck_width: Width = 64  # a bottleneck's output is four times as wide

    def map_size(self, input_size: Size) -> Size:
        return input_size[0] // _HRNET_STRIDE, input_size[1] // _HRNET_STRIDE

    @property
    def size_multiple(self) -> int:
        """What the sides of a crop must be multiples of."""
        return _HRNET_STRIDE * 2 ** (len(self.widths) - 1)


@dataclass(frozen=True)
class TransformerSpec:
    width: Width
    depth: Depth
    heads: Annotated[int, Within(1, 64)]
    patch: Annotated[int, Within(2, 32)] = 14
    adapter_rank: Rank = 0  # 0 tunes the matrices themselves
    frozen_blocks: Depth = 0
    neck_scale: NeckScale = 4  # map cells along a patch
    neck_width: Width = 96

    def map_size(self, input_size: Size) -> Size:
        return input_size[0] // self.patch * self.neck_scale, input_size[1] // self.patch * self.neck_scale

    @property
    def size_multiple(self) -> int:
        return self.patch

    @property
    def has_frozen_weights(self) -> bool:
        return bool(self.adapter_rank or self.frozen_blocks)


HRNetName = Literal["micro", "tiny", "w18_small", "w32", "w48"]
BackboneName = Literal[HRNetName, "dinov2_small", "dinov2_base", "dinov2_large"]
TRANSFORMERS = {
    "dinov2_small": TransformerSpec(width=384, depth=12, heads=6),
    "dinov2_base": TransformerSpec(width=768, depth=12, heads=12),
    "dinov2_large": TransformerSpec(width=1024, depth=24, heads=16),
}
HRNETS = {
    "micro": HRNetSpec(widths=(8, 16), modules=(1,), blocks=0, bottlenecks=0, stem_width=8),
    "tiny": HRNetSpec(widths=(16, 32, 64), modules=(1, 1), blocks=1, bottlenecks=0, stem_width=16),
    "w18_small": HRNetSpec(widths=(18, 36, 72, 144), modules=(1, 3, 2), blocks=2, bottlenecks=2),
    "w32": HRNetSpec(widths=(32, 64, 128, 256), modules=(1, 4, 3), blocks=4, bottlenecks=4),
    "w48": HRNetSpec(widths=(48, 96, 192, 384), modules=(1, 4, 3), blocks=4, bottlenecks=4),
}


@dataclass(frozen=True)
class HeadSpec:
    kind: Literal["off", "waterfall", "parallel"] = "waterfall"
    width: Annotated[int, Within(8, 1024)] = 48
    dilations: tuple[Annotated[int, Within(1, 128)], ...] = (1, 6, 12, 18)


@dataclass(frozen=True)
class GeneratorSpec:
    backbone: HRNetSpec | TransformerSpec
    upsampling: Upsampling = "gaussian"  # inside an HRNet
    head: HeadSpec = HeadSpec()
    fields: FieldKind = "two_way"
    field_stages: Stages = 2
    heatmap_stages: Stages = 1
    heatmaps_first: bool = False

    @property
    def field_directions(self) -> int:
        return {"off": 0, "one_way": 1, "two_way": 2}[self.fields]


@dataclass(frozen=True)
class DiscriminatorSpec:
    backbone: HRNetSpec
    upsampling: Upsampling = "nearest"
    head: HeadSpec = HeadSpec()
