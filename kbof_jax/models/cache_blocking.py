"""Work on large maps, done one example at a time, so that its temporary arrays stay in a core's cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from kbof_jax.core.process import core_count

_LARGE_EXAMPLE = 90_000  # values
_MOST_CORES = 4  # more would idle


def by_example(function: Callable[..., tuple[Any, Any]], *arrays: Array) -> tuple[Any, Any]:
    """`function(*arrays)`, which gives a result for each example and a sum over them. Either may be None."""
    half, odd = divmod(len(arrays[0]), 2)
    has_large_maps = any(array.ndim == 4 and array.size >= len(array) * _LARGE_EXAMPLE for array in arrays)
    if odd or not has_large_maps or core_count() > _MOST_CORES:
        return function(*arrays)
    traced_once = jax.jit(function)

    def take(total: Any, index: Array) -> tuple[Any, Any]:
        example = [lax.dynamic_index_in_dim(array, index, allow_negative_indices=False) for array in arrays]
        result, term = traced_once(*lax.optimization_barrier(example))
        return jax.tree.map(jnp.add, total, term), result

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced_once, *(array[:1] for array in arrays))[1])
    # Two loops, which XLA runs side by side.
    totals, results = zip(*(lax.scan(take, zero, first + jnp.arange(half)) for first in (0, half)), strict=True)
    return jax.tree.map(lambda *halves: jnp.concatenate(halves)[:, 0], *results), jax.tree.map(jnp.add, *totals)
