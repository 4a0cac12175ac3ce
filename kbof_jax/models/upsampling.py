"""The two ways from a coarse branch of HRNet to a finer one."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.conv import convolve
from kbof_jax.models.cpu_conv import pixel_shuffle, transposed_taps
from kbof_jax.models.initial import parameter
from kbof_jax.models.layers import Features, Mode, normalise

_BLUR_SIGMA = 3.0


@partial(jax.jit, static_argnums=1)  # this keeps its name in a trace, where the exporter finds it
def upsample_nearest(x: Features, doublings: int) -> Features:
    return jnp.repeat(jnp.repeat(x, 2**doublings, axis=1), 2**doublings, axis=2)


def gaussian_blur(x: Features, arithmetic: Arithmetic) -> Features:
    """The fixed 3x3 blur that follows the deconvolutions. It is a constant, so no optimiser can touch it."""
    taps = np.exp(-np.array([1, 0, 1]) / (2 * _BLUR_SIGMA**2))
    kernel = (np.outer(taps, taps) / taps.sum() ** 2).astype(np.float32)
    return convolve(x, jnp.asarray(np.tile(kernel[:, :, None, None], x.shape[-1])), arithmetic)


class Deconvolution(nn.Module):
    """A learned doubling, which starts as linear interpolation."""

    mode: Mode

    @nn.compact
    def __call__(self, x: Features) -> Features:
        kernel = parameter(self, "upsampling_kernel", 3, 3, x.shape[-1], x.shape[-1])
        return normalise(self, deconvolve(x, kernel, self.mode.arithmetic), self.mode, relu=True)


def deconvolve(
    x: Float[Array, "n h w i"], kernel: Float[Array, "3 3 i o"], arithmetic: Arithmetic
) -> Float[Array, "n 2*h 2*w o"]:
    """A stride-2 transposed convolution that repeats the last row and column, so that the border does not darken.

    Each 2x2 block of the result depends on a 2x2 block of the input, so it is one product and a pixel shuffle.
    """
    pairs = jnp.concatenate([x, jnp.concatenate([x[:, :, 1:], x[:, :, -1:]], axis=2)], axis=-1)
    blocks = jnp.concatenate([pairs, jnp.concatenate([pairs[:, 1:], pairs[:, -1:]], axis=1)], axis=-1)
    return pixel_shuffle(convolve(blocks, transposed_taps(kernel).reshape(1, 1, blocks.shape[-1], -1), arithmetic))
