"""Starting values of parameters.

A parameter's name says how it starts, as a function of unit normal noise. `Module.init` draws that noise with JAX.
`initial_variables` draws it with NumPy from the shapes alone, which compiles nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PyTree

Shaped = jax.ShapeDtypeStruct | np.ndarray

_INTERPOLATION = np.outer([0.5, 1, 0.5], [0.5, 1, 0.5]).astype(np.float32)

# Repeated blocks are stacked on leading axes, so these look at trailing axes only.
_START: dict[str, Callable[[Any], Any]] = {
    "kernel": lambda noise: noise / math.sqrt(3 * math.prod(noise.shape[-4:-1])),
    "output_kernel": lambda noise: noise * 0.001,
    "upsampling_kernel": lambda noise: (
        0 * noise + _INTERPOLATION[:, :, None, None] * np.eye(noise.shape[-1], dtype=np.float32)
    ),
    "matrix": lambda noise: noise * 0.02,
    "positions": lambda noise: noise * 0.02,
    "layer_scales": lambda noise: 0 * noise + 1,
    "adapter_down": lambda noise: noise / math.sqrt(3 * noise.shape[-2]),
    "gate": lambda noise: 0 * noise,
    "adapter_up": lambda noise: 0 * noise,
    "bias": lambda noise: 0 * noise,
    "scale_and_bias": lambda noise: 0 * noise + np.array([[1], [0]], np.float32),
    "mean_and_variance": lambda noise: 0 * noise + np.array([[0], [1]], np.float32),
}


def variable(module: nn.Module, collection: str, name: str, *shape: int) -> nn.Variable:
    # Parameters come this way too: `Module.param` traces its initialiser again on every call, to check the shape.
    return module.variable(collection, name, lambda: _START[name](jax.random.normal(module.make_rng("params"), shape)))


def parameter(module: nn.Module, name: str, *shape: int) -> Array:
    return variable(module, "params", name, *shape).value


def variable_shapes(module: nn.Module, *inputs: Shaped) -> PyTree:
    return jax.eval_shape(lambda *arrays: module.init(jax.random.key(0), *arrays), *inputs)


def initial_variables(module: nn.Module, random: np.random.Generator, *inputs: Shaped) -> PyTree:
    return jax.tree.map_with_path(
        lambda path, leaf: _START[path[-1].key](random.standard_normal(leaf.shape, np.float32)),
        variable_shapes(module, *inputs),
    )
