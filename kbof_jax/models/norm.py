"""Batch and group normalisation.

Per-channel vectors travel together, as the rows of one array, and the gradient is written out. A network has hundreds
of these layers, and XLA compiles a kernel for every small array that one of them computes or saves.
"""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.cache_blocking import by_example
from kbof_jax.models.initial import variable
from kbof_jax.models.packing import pack, unpack

_EPSILON = 1e-5
_MOMENTUM = 0.9
_GROUPS = 2  # divides every width, and leaves several channels in a group on the heads' 1x1 pooled map


def batch_norm(
    module: nn.Module,
    x: Float[Array, "n h w c"],
    relu: bool,
    arithmetic: Arithmetic,
    train: bool,
    axis_name: str | None,
) -> Float[Array, "n h w c"]:
    """Normalise over the batch of every device on `axis_name`. The variables belong to `module`."""
    affine = variable(module, "params", "scale_and_bias", 2, x.shape[-1])
    running = variable(module, "batch_stats", "mean_and_variance", 2, x.shape[-1])
    if not train:
        return _apply(x, affine.value, _statistics(*running.value), relu)
    y, statistics = _normalise(x, affine.value, relu, arithmetic, _Scope(per_example=False, axis_name=axis_name))
    if not module.is_initializing():
        running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * lax.stop_gradient(statistics[:2])
    return y


def scale_and_shift(affine: np.ndarray, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `batch_norm` multiplies by and then adds, outside training. Layers may be stacked on leading axes."""
    (scale, bias), (mean, variance) = np.moveaxis(affine, -2, 0), np.moveaxis(running, -2, 0)
    scale = scale / np.sqrt(variance + _EPSILON)
    return scale, bias - mean * scale


def group_norm(
    module: nn.Module, x: Float[Array, "n h w c"], relu: bool, arithmetic: Arithmetic
) -> Float[Array, "n h w c"]:
    """Normalise each example over groups of channels. The variables belong to `module`."""
    affine = variable(module, "params", "scale_and_bias", 2, x.shape[-1])
    return _normalise(x, affine.value, relu, arithmetic, _Scope(per_example=True))[0]


@dataclass(frozen=True)
class _Scope:
    """Which values share their statistics."""

    per_example: bool
    axis_name: str | None = None

    def channel_means(self, *arrays: Array) -> Array:
        return jnp.stack([array.mean(axis=(1, 2) if self.per_example else (0, 1, 2)) for array in arrays])

    def share(self, means: Array) -> Array:
        if self.per_example:
            grouped = means.reshape(*means.shape[:-1], _GROUPS, -1)
            return jnp.repeat(grouped.mean(axis=-1), grouped.shape[-1], axis=-1)
        return lax.pmean(means, self.axis_name) if self.axis_name else means


def _over_cells(vector: Array) -> Array:
    return vector[..., None, None, :]


def _statistics(mean: Array, variance: Array) -> Array:
    return jnp.stack([mean, variance, lax.rsqrt(variance + _EPSILON)])


def _apply(x: Array, affine: Array, statistics: Array, relu: bool) -> Array:
    (scale, bias), (mean, _, inverse) = affine, statistics
    y = (x - _over_cells(mean)) * _over_cells(scale * inverse) + bias
    return (nn.relu(y) if relu else y).astype(x.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def _normalise(x: Array, affine: Array, relu: bool, arithmetic: Arithmetic, scope: _Scope) -> tuple[Array, Array]:
    wide = x.astype(jnp.float32)
    mean, mean_square = scope.share(scope.channel_means(wide, wide * wide))
    statistics = _statistics(mean, jnp.maximum(mean_square - mean**2, 0))
    return _apply(x, affine, statistics, relu), statistics


def _forward(
    x: Array, affine: Array, relu: bool, arithmetic: Arithmetic, scope: _Scope
) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    y, statistics = _normalise(x, affine, relu, arithmetic, scope)
    return (y, statistics), (pack(x, arithmetic.bfloat16 and arithmetic.tuned_for_cpu), affine, statistics)


def _backward(
    relu: bool, arithmetic: Arithmetic, scope: _Scope, saved: tuple[Array, ...], gradients: tuple[Array, Array]
) -> tuple[Array, Array]:
    """With z the normalised x and s the scale: dx = (s g - mean(s g) - z mean(s g z)) / deviation."""
    packed, affine, statistics = saved

    def read(packed: Array, gradient: Array) -> tuple[Array, Array]:
        x, g = unpack(packed).astype(gradient.dtype), gradient.astype(jnp.float32)
        return x, jnp.where(_apply(x, affine, statistics, relu=False) > 0, g, 0) if relu else g

    def shares_of_means(*part: Array) -> tuple[None, Array]:
        x, g = read(*part)
        return None, scope.channel_means(g, g * x) * (len(x) / len(packed))

    x, g = read(packed, gradients[0])
    (scale, _), (mean, _, inverse) = affine, statistics
    in_parts = arithmetic.tuned_for_cpu and not scope.per_example
    _, (mean_g, mean_gx) = (partial(by_example, shares_of_means) if in_parts else shares_of_means)(packed, gradients[0])
    means = jnp.stack([(mean_gx - mean * mean_g) * inverse, mean_g])
    shared_gz, shared_g = scope.share(means * scale)
    dx = (
        g * _over_cells(scale * inverse)
        - (x - _over_cells(mean)) * _over_cells(shared_gz * inverse * inverse)
        - _over_cells(shared_g * inverse)
    )
    return dx.astype(x.dtype), (means.mean(axis=1) if scope.per_example else means) * (x.size // x.shape[-1])


_normalise.defvjp(_forward, _backward)
