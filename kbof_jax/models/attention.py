"""The one attention that every transformer uses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.packing import pack, unpack

_NEVER = -1e30


def attend(
    queries: Float[Array, "n q c"],
    keys: Float[Array, "n k c"],
    values: Float[Array, "n k c"],
    heads: int,
    arithmetic: Arithmetic,
    real_keys: Bool[Array, "n k"] | None = None,
) -> Float[Array, "n q c"]:
    """Scaled dot-product attention. Keys outside `real_keys` are padding."""
    queries, keys, values = (x.reshape(*x.shape[:2], heads, -1) for x in (queries, keys, values))
    bias = None if real_keys is None else jnp.where(real_keys, 0.0, _NEVER)
    if arithmetic.tuned_for_cpu:
        mixed = _cpu_attention(queries, keys, values, bias, arithmetic.bfloat16)
    else:
        with jax.default_matmul_precision("default" if arithmetic.bfloat16 else "highest"):
            q, k, v = (x.astype(arithmetic.operands) for x in (queries, keys, values))
            mixed = plain_attention(q, k, v, None if bias is None else bias[:, None, None, :])
    return mixed.reshape(*mixed.shape[:2], -1)


@jax.jit  # this keeps its name in a trace, where the exporter finds it
def plain_attention(queries: Array, keys: Array, values: Array, bias: Array | None) -> Array:
    return jax.nn.dot_product_attention(queries, keys, values, bias)


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _cpu_attention(queries: Array, keys: Array, values: Array, bias: Array | None, bfloat16: bool) -> Array:
    """One example at a time, to stay in the cache, with products that never transpose the matrix of weights."""
    return _forward(queries, keys, values, bias, bfloat16)[0]


def _forward(queries: Array, keys: Array, values: Array, bias: Array | None, bfloat16: bool) -> tuple[Array, tuple]:
    def one(example: tuple) -> tuple[Array, Array]:
        q, k_turned, v, key_bias = example
        logits = _product(q, k_turned) / q.shape[-1] ** 0.5
        weights = pack(jax.nn.softmax(logits if key_bias is None else logits + key_bias), bfloat16)
        return _product(weights, v), weights

    q, k, v = (pack(x, bfloat16).swapaxes(1, 2) for x in (queries, keys, values))
    mixed, weights = _each_example(one, (q, k.mT, v, bias), bfloat16)
    return mixed.swapaxes(1, 2), (q, k, v, weights, pack(mixed, bfloat16).swapaxes(1, 2))


def _backward(bfloat16: bool, saved: tuple, gradient: Array) -> tuple[Array, Array, Array, None]:
    def one(example: tuple) -> tuple[Array, Array, Array]:
        q_turned, k, v_turned, weights, g, g_turned, mean = example
        g_logits = pack(unpack(weights) * (_product(g, v_turned) - mean) / k.shape[-1] ** 0.5, bfloat16)
        return _product(g_logits, k), _product(q_turned, g_logits), _product(g_turned, weights)

    q, k, v, weights, mixed = saved
    mean = (gradient * unpack(mixed)).sum(axis=-1, keepdims=True).swapaxes(1, 2)
    g = pack(gradient, bfloat16).swapaxes(1, 2)
    # Transposed here, outside the loop: XLA widens a product that it has fused a transpose into.
    g_queries, g_keys, g_values = _each_example(one, (q.mT, k, v.mT, weights, g, g.mT, mean), bfloat16)
    return g_queries.swapaxes(1, 2), g_keys.transpose(0, 3, 1, 2), g_values.transpose(0, 3, 1, 2), None


_cpu_attention.defvjp(_forward, _backward)


def _each_example(function: Callable[[tuple], Any], arrays: tuple, bfloat16: bool) -> Any:
    """In float32, where no product can be widened, several share a turn of the loop and so run side by side."""
    return lax.scan(lambda _, example: (None, function(example)), None, arrays, unroll=1 if bfloat16 else 4)[1]


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(unpack(a), unpack(b), preferred_element_type=jnp.float32)
