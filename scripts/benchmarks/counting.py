"""The size and the work of a JAX network."""

import math
from typing import Any

import jax


def operations(jaxpr: Any) -> float:
    """Of the convolutions and matrix products, with a multiplication and an addition counted as two."""
    total = 0.0
    for equation in jaxpr.eqns:
        numbers, name = equation.params.get("dimension_numbers"), equation.primitive.name
        if name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            terms = kernel.size / kernel.shape[numbers.rhs_spec[0]] / math.prod(equation.params["lhs_dilation"])
            total += 2 * equation.outvars[0].aval.size * terms
        elif name == "dot_general":
            total += (
                2 * equation.outvars[0].aval.size * math.prod(equation.invars[0].aval.shape[a] for a in numbers[0][0])
            )
        inner = [getattr(value, "jaxpr", value) for value in equation.params.values()]
        total += equation.params.get("length", 1) * sum(operations(own) for own in inner if hasattr(own, "eqns"))
    return total


def parameters(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
