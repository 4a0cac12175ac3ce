"""The layers that the networks are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.conv import convolve
from kbof_jax.models.initial import parameter
from kbof_jax.models.norm import batch_norm, group_norm

Features = Float[Array, "_ _ _ _"]  # batch, height, width, channels


@dataclass(frozen=True)
class Mode:
    """What all the layers of one pass share."""

    arithmetic: Arithmetic
    norm: Literal["batch", "group"] = "batch"
    train: bool = False
    axis_name: str | None = None  # the pmap axis that batch statistics cover
    remat: bool = False

    def recomputed[Layer: nn.Module](self, layer: type[Layer]) -> type[Layer]:
        """Under `remat`, the layer keeps only its input for the backward pass, and computes the rest again."""
        return nn.remat(layer) if self.remat else layer


def normalise(module: nn.Module, x: Features, mode: Mode, relu: bool) -> Features:
    if mode.norm == "group":
        return group_norm(module, x, relu, mode.arithmetic)
    return batch_norm(module, x, relu, mode.arithmetic, mode.train, mode.axis_name)


class ConvNorm(nn.Module):
    """A convolution without bias, normalisation, and by default ReLU."""

    mode: Mode
    channels: int
    size: int = 3
    stride: int = 1
    relu: bool = True

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel = parameter(self, "kernel", self.size, self.size, x.shape[-1], self.channels)
        y = convolve(x, kernel, self.mode.arithmetic, self.stride)
        if not self.has_variable("params", "bias"):
            return normalise(self, y, self.mode, self.relu)
        y += parameter(self, "bias", self.channels)  # `fix_weights` has put the rest of the norm into the kernel
        return nn.relu(y) if self.relu else y


class SeparableConvNorm(nn.Module):
    """A dilated depthwise 3x3 convolution, ReLU, and a 1x1 `ConvNorm`."""

    mode: Mode
    dilation: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        channels = x.shape[-1]
        x = convolve(x, parameter(self, "kernel", 3, 3, 1, channels), self.mode.arithmetic, dilation=self.dilation)
        return ConvNorm(self.mode, channels, size=1, name="pointwise")(nn.relu(x))


class Output(nn.Module):
    """A 1x1 convolution with bias and no activation. Its result is float32."""

    mode: Mode
    channels: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel = parameter(self, "output_kernel", 1, 1, x.shape[-1], self.channels)
        return convolve(x, kernel, self.mode.arithmetic).astype(jnp.float32) + parameter(self, "bias", self.channels)


class Repeat(nn.Module):
    """Layers of one shape in a row, with their variables stacked on a leading axis.

    On a CPU this stays a loop, which compiles once and stops XLA from computing a chain of residual sums again for
    each of its readers. Accelerators get it unrolled. So does a CPU with `is_large`, as a loop copies all that it keeps
    for the backward pass.
    """

    mode: Mode
    layer: Callable[..., nn.Module]
    count: int
    is_large: bool = False

    @nn.compact
    def __call__[Carry](self, x: Carry) -> Carry:
        if self.count == 0:
            return x
        loop = nn.scan(
            lambda layer, carry: (lax.optimization_barrier(layer(carry)) if self.is_large else layer(carry), None),
            variable_axes={"params": 0, "batch_stats": 0, "base": 0},
            split_rngs={"params": True},
            length=self.count,
            unroll=1 if self.mode.arithmetic.tuned_for_cpu and not self.is_large else self.count,
            check_constancy_invariants=False,
        )
        return loop(self.layer(name="each"), x)[0]
