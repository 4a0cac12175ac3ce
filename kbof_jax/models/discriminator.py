"""The discriminator: it reconstructs heatmaps, given the image."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.head import MultiscaleHead
from kbof_jax.models.hrnet import HRNet
from kbof_jax.models.layers import Mode
from kbof_jax.models.specs import DiscriminatorSpec


class Discriminator(nn.Module):
    """HRNet at map resolution and one head. GroupNorm treats real and fake heatmaps alike, whatever shares a batch."""

    spec: DiscriminatorSpec
    arithmetic: Arithmetic = Arithmetic()
    remat: bool = False

    @nn.compact
    def __call__(self, heatmaps: Float[Array, "n h w j"], images: Float[Array, "n h w 3"]) -> Float[Array, "n h w j"]:
        mode = Mode(self.arithmetic, "group", remat=self.remat)
        backbone = HRNet(mode, self.spec.backbone, self.spec.upsampling, stem_stride=1, name="backbone")
        features, low_level = backbone(jnp.concatenate([images, heatmaps], axis=-1))
        head = mode.recomputed(MultiscaleHead)(mode, self.spec.head, heatmaps.shape[-1], name="head")
        return head(features, low_level)
