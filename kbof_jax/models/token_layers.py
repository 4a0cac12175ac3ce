"""The layers that the transformers are made of."""

import flax.linen as nn
from jaxtyping import Array, Float

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.initial import parameter, variable
from kbof_jax.models.linear import layer_norm, multiply, multiply_adapted

Tokens = Float[Array, "_ _ _"]  # batch, tokens, channels


class Linear(nn.Module):
    """With an adapter, the matrix stays as it is, and a product of two thin ones is trained on top of it."""

    arithmetic: Arithmetic
    channels: int
    frozen: bool = False
    adapter_rank: int = 0

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        inputs, rank = x.shape[-1], self.adapter_rank
        matrix = variable(self, collection(self.frozen), "matrix", inputs, self.channels).value
        bias = variable(self, collection(self.frozen), "bias", self.channels).value
        if not rank:
            return multiply(x, matrix, self.arithmetic) + bias
        down, up = parameter(self, "adapter_down", inputs, rank), parameter(self, "adapter_up", rank, self.channels)
        return multiply_adapted(x, matrix, down, up, self.arithmetic) + bias


class LayerNorm(nn.Module):
    arithmetic: Arithmetic
    epsilon: float
    frozen: bool = False

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        affine = variable(self, collection(self.frozen), "scale_and_bias", 2, x.shape[-1]).value
        return layer_norm(x, affine, self.epsilon, self.arithmetic)


def collection(frozen: bool) -> str:
    return "base" if frozen else "params"
