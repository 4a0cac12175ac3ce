"""Gradients over a whole batch, from passes over its parts: one after another, and on every device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from kbof_jax.training.method import Method


class Pass(NamedTuple):
    """What one pass over some examples gives."""

    gradients: Any
    means: dict[str, Array]
    batch_stats: Any = None  # which the next pass starts from
    rows: Any = None  # arrays with a row for each example


def over_batch(
    method: Method, one_pass: Callable[[Any, Any], Pass], examples: Any, params: Any, batch_stats: Any = None
) -> Pass:
    """What `one_pass(examples, batch_stats)` gives for the global batch. The devices share gradients only once."""
    if method.accumulation == 1:
        whole = one_pass(examples, batch_stats)
    else:
        whole = _in_parts(method.accumulation, one_pass, examples, params, batch_stats)
    gradients, means = lax.pmean(whole[:2], method.axis_name) if method.axis_name else whole[:2]
    return whole._replace(gradients=gradients, means=means)


def _in_parts(count: int, one_pass: Callable[[Any, Any], Pass], examples: Any, params: Any, batch_stats: Any) -> Pass:
    def add(carry: tuple[Any, Any], part: Any) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        own = one_pass(part, carry[1])
        return (jax.tree.map(jnp.add, carry[0], own.gradients), own.batch_stats), (own.means, own.rows)

    # Dealt out like cards, so that a part holds the same examples on any number of devices.
    parts = jax.tree.map(lambda rows: rows.reshape(-1, count, *rows.shape[1:]).swapaxes(0, 1), examples)
    (total, batch_stats), (means, rows) = lax.scan(add, (jax.tree.map(jnp.zeros_like, params), batch_stats), parts)
    return Pass(
        jax.tree.map(lambda gradient: gradient / count, total),
        jax.tree.map(lambda each: each.mean(axis=0), means),
        batch_stats,
        jax.tree.map(lambda each: each.swapaxes(0, 1).reshape(-1, *each.shape[2:]), rows),
    )
