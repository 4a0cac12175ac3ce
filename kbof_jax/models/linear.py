"""The steps that a transformer takes on each token: products, layer normalisation and GELU."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from kbof_jax.models import cpu_conv
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.packing import pack, unpack


def multiply(x: Float[Array, "*n i"], matrix: Float[Array, "i o"], arithmetic: Arithmetic) -> Float[Array, "*n o"]:
    if arithmetic.tuned_for_cpu:
        return cpu_conv.dense(x, matrix[None, None], 1, arithmetic.bfloat16)
    x, matrix = x.astype(arithmetic.operands), matrix.astype(arithmetic.operands)
    return jnp.dot(x, matrix, precision=None if arithmetic.bfloat16 else "highest")


def multiply_adapted(
    x: Float[Array, "*n i"],
    matrix: Float[Array, "i o"],
    down: Float[Array, "i r"],
    up: Float[Array, "r o"],
    arithmetic: Arithmetic,
) -> Float[Array, "*n o"]:
    """x (matrix + down up). The matrix is frozen, and no gradient of its size is ever formed."""
    return _adapted(x, lax.stop_gradient(matrix), down, up, arithmetic)


def merge_adapter(matrix: Array, down: Array, up: Array) -> Array:
    return matrix + jnp.matmul(down, up, precision="highest")


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _adapted(x: Array, matrix: Array, down: Array, up: Array, arithmetic: Arithmetic) -> Array:
    return multiply(x, merge_adapter(matrix, down, up), arithmetic)


def _adapted_forward(x: Array, matrix: Array, down: Array, up: Array, arithmetic: Arithmetic) -> tuple[Array, tuple]:
    y, pull_back = jax.vjp(lambda x: multiply(x, merge_adapter(matrix, down, up), arithmetic), x)
    _, pull_back_adapter = jax.vjp(lambda a, b: multiply(multiply(x, a, arithmetic), b, arithmetic), down, up)
    return y, (pull_back, pull_back_adapter)


def _adapted_backward(_: Arithmetic, saved: tuple, gradient: Array) -> tuple[Array | None, ...]:
    pull_back, pull_back_adapter = saved
    return *pull_back(gradient), None, *pull_back_adapter(gradient)


_adapted.defvjp(_adapted_forward, _adapted_backward)


def layer_norm(x: Float[Array, "*n c"], affine: Float[Array, "2 c"], epsilon: float, arithmetic: Arithmetic) -> Array:
    return _recomputed(partial(layer_normalisation, epsilon=epsilon), arithmetic, x.astype(jnp.float32), affine)


def gelu(x: Array, arithmetic: Arithmetic) -> Array:
    return _recomputed(exact_gelu, arithmetic, x.astype(jnp.float32))


@jax.jit  # this keeps its name in a trace, where the exporter finds it
def layer_normalisation(x: Array, affine: Array, epsilon: float) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + epsilon) * affine[0] + affine[1]


@jax.jit
def exact_gelu(x: Array) -> Array:
    return 0.5 * x * (1 + lax.erf(x * 0.5**0.5))  # `jax.nn.gelu` goes through erfc, which takes twice as long on a CPU


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recomputed(function: Callable[..., Array], arithmetic: Arithmetic, x: Array, *weights: Array) -> Array:
    """A cheap function, whose gradient keeps only its input, at the precision of the products."""
    return function(x, *weights)


_recomputed.defvjp(
    lambda function, arithmetic, x, *weights: (function(x, *weights), (pack(x, arithmetic.bfloat16), *weights)),
    lambda function, _, saved, g: jax.vjp(function, unpack(saved[0]).astype(jnp.float32), *saved[1:])[1](g),
)
