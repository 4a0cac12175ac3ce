"""DINOv2, a vision transformer, and the neck that turns its tokens into maps.

Weights that training leaves alone are in the collection "base"; the rest are in "params".
"""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.attention import attend
from kbof_jax.models.cpu_conv import pixel_shuffle
from kbof_jax.models.initial import variable
from kbof_jax.models.layers import ConvNorm, Features, Mode, Repeat
from kbof_jax.models.linear import gelu
from kbof_jax.models.specs import TransformerSpec
from kbof_jax.models.token_layers import LayerNorm, Linear, Tokens, collection

_EPSILON = 1e-6
_LOW_LEVEL_WIDTH = 8


class TransformerBackbone(nn.Module):
    """Returns features and low-level features, `spec.neck_scale` times as fine as the patches."""

    mode: Mode
    spec: TransformerSpec

    @nn.compact
    def __call__(self, images: Features) -> tuple[Features, Features]:
        def neck(tokens: Tokens, width: int, name: str) -> Features:
            batch, height, _, _ = images.shape
            grid = tokens[:, 1:].reshape(batch, height // self.spec.patch, -1, self.spec.width)
            blocks = ConvNorm(self.mode, width * self.spec.neck_scale**2, size=1, name=name)(grid)
            return pixel_shuffle(blocks, self.spec.neck_scale)

        last, early = Dinov2(self.mode, self.spec, name="encoder")(images)
        return neck(last, self.spec.neck_width, "neck"), neck(early, _LOW_LEVEL_WIDTH, "low_level_neck")


class Dinov2(nn.Module):
    """Returns the last tokens and those that enter the first tuned block. The class token comes first."""

    mode: Mode
    spec: TransformerSpec

    @nn.compact
    def __call__(self, images: Features) -> tuple[Tokens, Tokens]:
        spec, arithmetic = self.spec, self.mode.arithmetic
        batch, height, width, _ = images.shape
        rows, columns = height // spec.patch, width // spec.patch
        patches = images.reshape(batch, rows, spec.patch, columns, -1).swapaxes(2, 3).reshape(batch, rows * columns, -1)

        frozen = spec.has_frozen_weights
        x = Linear(arithmetic, spec.width, frozen, name="patches")(patches)
        # Row 0 holds the class token too.
        positions = variable(self, collection(frozen), "positions", 1 + rows * columns, spec.width).value
        x = jnp.pad(x, ((0, 0), (1, 0), (0, 0))) + positions

        block = partial(self.mode.recomputed(Block), arithmetic, spec.heads)
        early = Repeat(self.mode, partial(block, True, 0), spec.frozen_blocks, name="frozen")(x)
        tuned = partial(block, spec.adapter_rank > 0, spec.adapter_rank)
        is_large = self.mode.train and arithmetic == Arithmetic(tuned_for_cpu=True)  # bfloat16 keeps half as much
        x = Repeat(self.mode, tuned, spec.depth - spec.frozen_blocks, is_large, name="tuned")(early)
        return LayerNorm(arithmetic, _EPSILON, name="norm")(x), early


class Block(nn.Module):
    arithmetic: Arithmetic
    heads: int
    frozen: bool
    adapter_rank: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        arithmetic, width = self.arithmetic, x.shape[-1]
        norm = partial(LayerNorm, arithmetic, _EPSILON, self.frozen)
        linear = partial(Linear, arithmetic, frozen=self.frozen, adapter_rank=self.adapter_rank)
        scales = variable(self, collection(self.frozen), "layer_scales", 2, width).value

        queries, keys, values = jnp.split(linear(3 * width, name="qkv")(norm(name="norm1")(x)), 3, axis=-1)
        x += scales[0] * linear(width, name="mix")(attend(queries, keys, values, self.heads, arithmetic))
        hidden = gelu(linear(4 * width, name="widen")(norm(name="norm2")(x)), arithmetic)
        return x + scales[1] * linear(width, name="narrow")(hidden)
