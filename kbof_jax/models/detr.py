"""DETR, an object detector: a ResNet, then a transformer whose queries each give a class and a box."""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.attention import attend
from kbof_jax.models.hrnet import Bottleneck
from kbof_jax.models.initial import parameter
from kbof_jax.models.layers import ConvNorm, Features, Mode, Repeat
from kbof_jax.models.token_layers import LayerNorm, Linear, Tokens

_EPSILON = 1e-5


@dataclass(frozen=True)
class DetrSpec:
    """The defaults are those of DETR with ResNet-50."""

    bottlenecks: tuple[int, ...] = (3, 4, 6, 3)
    stem_width: int = 64
    width: int = 256
    hidden_width: int = 2048
    heads: int = 8
    depth: int = 6
    queries: int = 100
    classes: int = 92  # the last means "nothing"


class Detr(nn.Module):
    """Returns each query's class logits, and its box as centre and size in shares of the picture.

    A picture lies at the top left of its image. `real` marks the cells of stride 32 that it covers.
    """

    arithmetic: Arithmetic
    spec: DetrSpec = DetrSpec()

    @nn.compact
    def __call__(
        self, images: Float[Array, "n h w 3"], real: Bool[Array, "n rows columns"]
    ) -> tuple[Float[Array, "n q classes"], Float[Array, "n q 4"]]:
        spec, mode, linear = self.spec, Mode(self.arithmetic), partial(Linear, self.arithmetic)
        features = ResNet(mode, spec, name="backbone")(images)
        memory = linear(spec.width, name="project")(features.reshape(len(images), -1, features.shape[-1]))
        positions, real = _sine_positions(real, spec.width).reshape(memory.shape), real.reshape(len(images), -1)

        encoder = partial(Layer, self.arithmetic, spec, False)
        memory, *_ = Repeat(mode, encoder, spec.depth, name="encoder")((memory, positions, None, None, real))
        queries = jnp.tile(parameter(self, "positions", spec.queries, spec.width), (len(images), 1, 1))
        decoder = Repeat(mode, partial(Layer, self.arithmetic, spec, True), spec.depth, name="decoder")
        x, *_ = decoder((jnp.zeros_like(queries), queries, memory, positions, real))
        x = LayerNorm(self.arithmetic, _EPSILON, name="norm")(x)

        boxes = nn.relu(linear(spec.width, name="box1")(nn.relu(linear(spec.width, name="box0")(x))))
        return linear(spec.classes, name="classes")(x), nn.sigmoid(linear(4, name="box2")(boxes))


class ResNet(nn.Module):
    mode: Mode
    spec: DetrSpec

    @nn.compact
    def __call__(self, x: Features) -> Features:
        x = ConvNorm(self.mode, self.spec.stem_width, size=7, stride=2, name="stem")(x)
        x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))
        for stage, count in enumerate(self.spec.bottlenecks):
            block = partial(Bottleneck, self.mode, self.spec.stem_width * 2**stage)
            x = block(stride=2 if stage else 1, name=f"widen{stage}")(x)
            x = Repeat(self.mode, block, count - 1, name=f"stage{stage}")(x)
        return x


class Layer(nn.Module):
    """A layer of the encoder, or of the decoder, which also reads the encoder's result."""

    arithmetic: Arithmetic
    spec: DetrSpec
    reads_memory: bool

    @nn.compact
    def __call__(self, carry: tuple) -> tuple:
        x, positions, memory, memory_positions, real = carry
        spec, linear = self.spec, partial(Linear, self.arithmetic)
        norm, attention = partial(LayerNorm, self.arithmetic, _EPSILON), partial(Attention, self.arithmetic, spec.heads)
        own_real = None if self.reads_memory else real
        x = norm(name="self_norm")(x + attention(name="self")(x + positions, x + positions, x, own_real))
        if self.reads_memory:
            read = attention(name="cross")(x + positions, memory + memory_positions, memory, real)
            x = norm(name="cross_norm")(x + read)
        hidden = nn.relu(linear(spec.hidden_width, name="widen")(x))
        return norm(name="norm")(x + linear(spec.width, name="narrow")(hidden)), *carry[1:]


class Attention(nn.Module):
    arithmetic: Arithmetic
    heads: int

    @nn.compact
    def __call__(self, queries: Tokens, keys: Tokens, values: Tokens, real_keys: Array | None) -> Tokens:
        linear = partial(Linear, self.arithmetic, queries.shape[-1])
        q, k, v = linear(name="q")(queries), linear(name="k")(keys), linear(name="v")(values)
        return linear(name="out")(attend(q, k, v, self.heads, self.arithmetic, real_keys))


def _sine_positions(real: Bool[Array, "n rows columns"], width: int) -> Float[Array, "n rows columns width"]:
    """Sines and cosines of each cell's place in its picture: first of its row, then of its column."""
    channels = np.arange(width // 2)
    rates, phases = 10_000.0 ** (-(channels // 2) * 4 / width), channels % 2 * np.pi / 2

    def waves(axis: int) -> Array:
        place = real.cumsum(axis) / (real.sum(axis, keepdims=True) + 1e-6)
        return jnp.sin(2 * np.pi * place[..., None] * rates + phases)

    return jnp.concatenate([waves(1), waves(2)], axis=-1)
