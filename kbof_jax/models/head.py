"""The atrous multiscale head (equation 1)."""

import flax.linen as nn
import jax.numpy as jnp

from kbof_jax.models.layers import ConvNorm, Features, Mode, Output, SeparableConvNorm
from kbof_jax.models.specs import HeadSpec


class MultiscaleHead(nn.Module):
    """Mixes several receptive fields with the image's mean and low-level detail. Switched off, it is one 1x1 layer."""

    mode: Mode
    spec: HeadSpec
    channels: int

    @nn.compact
    def __call__(self, x: Features, low_level: Features) -> Features:
        mode, width = self.mode, self.spec.width
        if self.spec.kind != "off":
            # A plain 1x1 stands for the first rate, 1: a separable layer's ReLU would halve each signed field.
            scales = [ConvNorm(mode, width, size=1, name="scale0")(x)]
            for index, dilation in enumerate(self.spec.dilations[1:], start=1):
                source = scales[-1] if self.spec.kind == "waterfall" else scales[0]
                scales.append(SeparableConvNorm(mode, dilation, name=f"scale{index}")(source))
            pooled = ConvNorm(mode, width, size=1, name="pooled")(x.mean(axis=(1, 2), keepdims=True))
            scales.append(jnp.broadcast_to(pooled, scales[0].shape))
            x = ConvNorm(mode, width, size=1, name="merge")(jnp.concatenate(scales, axis=-1))
            detail = ConvNorm(mode, width // 8, size=1, name="low_level")(low_level)
            x = ConvNorm(mode, width, name="decode1")(jnp.concatenate([x, detail], axis=-1))
            x = ConvNorm(mode, width, name="decode2")(x)
        return Output(mode, self.channels, name="output")(x)
