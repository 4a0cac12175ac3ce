"""Calculates the memory and operations of a training step on an accelerator. It traces the step, and runs nothing.

Usage: python scripts/calculate_budget.py [RECIPE ...], by default the paper's.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from kbof_jax import load_recipe
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.pipeline.batches import Batch
from kbof_jax.training import setup
from kbof_jax.training.method import Method, initial_state
from kbof_jax.training.recipes import to_settings
from kbof_jax.training.steps import train_step

_BATCH = 8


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


def size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def kept_bytes(network: Any, variables: Any, shapes: Sequence[tuple[int, ...]], **options: Any) -> float:
    """What the forward pass keeps for the backward one, for each example."""

    def forward(params: Any, *inputs: Any) -> Any:
        return jax.vjp(lambda own: network.apply(variables | {"params": own}, *inputs, **options)[0], params)

    def kept(examples: int) -> int:
        inputs = [jax.ShapeDtypeStruct((examples, *shape), np.float32) for shape in shapes]
        return size(jax.eval_shape(forward, variables["params"], *inputs))

    return (kept(2 * _BATCH) - kept(_BATCH)) / _BATCH


def report(recipe: str, remat: bool) -> None:
    settings = replace(to_settings(load_recipe(recipe)), remat=remat)
    info = setup.describe_model(settings, None)
    method: Method = setup.make_method(settings, info, _BATCH, Arithmetic(bfloat16=True))
    state, joints = initial_state(method, info, seed=0), len(info.skeleton.joints)
    batch = Batch(
        np.zeros((_BATCH, *info.input_size, 3), np.uint8),
        np.zeros((_BATCH, joints, 2), np.float32),
        np.ones((_BATCH, joints), bool),
        np.ones((_BATCH, 3), np.float32),
    )
    work = operations(jax.make_jaxpr(partial(train_step, method))(state, batch)) / _BATCH
    kept = kept_bytes(method.generator, state.generator_variables, [(*info.input_size, 3)], train=True, mutable=True)
    if state.discriminator:  # its own step sees real and fake maps
        shapes = [(*info.map_size, depth) for depth in (joints, 3)]
        kept += 2 * kept_bytes(method.discriminator, {"params": state.discriminator.params}, shapes, mutable=True)
    print(
        f"{recipe}{' with remat' * remat}: state {size(state) / 1e9:.2f} GB; for each example, "
        f"{kept / 1e9:.3f} GB kept for the backward passes and {work / 1e9:.0f} GFLOP",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["coco_w32", "coco_w48_384", "mpii_w32"]:
        for switch in (False, True):
            report(name, switch)
