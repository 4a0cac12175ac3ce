"""The generator: a backbone, then stages that predict fields and heatmaps (equations 2 and 3)."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from kbof_jax.core.skeleton import Skeleton
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.dinov2 import TransformerBackbone
from kbof_jax.models.head import MultiscaleHead
from kbof_jax.models.hrnet import HRNet
from kbof_jax.models.layers import Mode
from kbof_jax.models.specs import GeneratorSpec, HRNetSpec

_PIXEL_MEAN = (0.485, 0.456, 0.406)
_PIXEL_DEVIATION = (0.229, 0.224, 0.225)


class Maps(NamedTuple):
    """Every stage's prediction, in order. The last heatmaps are the result."""

    heatmaps: tuple[Array, ...]
    fields: tuple[Array, ...]


def normalise_pixels(rgb: UInt8[Array, "*n 3"] | Float[Array, "*n 3"]) -> Float[Array, "*n 3"]:
    """From RGB in 0..255 to the networks' input."""
    return (rgb.astype(jnp.float32) / 255 - jnp.array(_PIXEL_MEAN)) / jnp.array(_PIXEL_DEVIATION)


def restore_pixels(images: Float[Array, "*n 3"]) -> UInt8[Array, "*n 3"]:
    """The inverse of `normalise_pixels`."""
    return jnp.round(255 * (images * jnp.array(_PIXEL_DEVIATION) + jnp.array(_PIXEL_MEAN))).astype(jnp.uint8)


class Generator(nn.Module):
    spec: GeneratorSpec
    skeleton: Skeleton
    arithmetic: Arithmetic = Arithmetic()
    remat: bool = False

    @nn.compact
    def __call__(self, images: Float[Array, "n h w 3"], train: bool = False, axis_name: str | None = None) -> Maps:
        spec, mode = self.spec, Mode(self.arithmetic, "batch", train, axis_name, self.remat)
        if isinstance(spec.backbone, HRNetSpec):
            features, low_level = HRNet(mode, spec.backbone, spec.upsampling, name="backbone")(images)
        else:
            features, low_level = TransformerBackbone(mode, spec.backbone, name="backbone")(images)

        def stages(name: str, count: int, channels: int, guide: tuple[Array, ...]) -> tuple[Array, ...]:
            """Each stage sees the features, the last map of the other kind, and the stage before it."""
            maps: tuple[Array, ...] = ()
            for index in range(count if channels else 0):
                x = jnp.concatenate([features, *guide[-1:], *maps[-1:]], axis=-1, dtype=features.dtype)
                head = mode.recomputed(MultiscaleHead)(mode, spec.head, channels, name=f"{name}{index}")
                maps += (head(x, low_level),)
            return maps

        heatmap_stages = ("heatmap", spec.heatmap_stages, len(self.skeleton.joints))
        field_stages = ("field", spec.field_stages, 2 * spec.field_directions * len(self.skeleton.limbs))
        if spec.heatmaps_first:
            heatmaps = stages(*heatmap_stages, guide=())
            return Maps(heatmaps, stages(*field_stages, guide=heatmaps))
        fields = stages(*field_stages, guide=())
        return Maps(stages(*heatmap_stages, guide=fields), fields)
