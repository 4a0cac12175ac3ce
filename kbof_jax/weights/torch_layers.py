"""PyTorch's layers in our layouts. Our tensors go by their path without the collection, as in "stem1/kernel"."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from kbof_jax.core.errors import UserError, first_few

Tensors = dict[str, np.ndarray]


@dataclass
class Source:
    """A checkpoint's tensors under PyTorch's names. It remembers which have been read."""

    name: str
    tensors: Tensors
    used: set[str] = field(default_factory=set)

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self.tensors:
            raise UserError(f"{self.name} is not the network that was expected: it has no '{key}'. Check the file.")
        self.used.add(key)
        return self.tensors[key].astype(np.float32, copy=False)

    def kernel(self, name: str) -> np.ndarray:
        return self[f"{name}.weight"].transpose(2, 3, 1, 0)

    def linear(self, name: str) -> Tensors:
        weight = self[f"{name}.weight"]
        return {"matrix": weight.reshape(len(weight), -1).T, "bias": self[f"{name}.bias"]}

    def affine(self, name: str) -> Tensors:
        return {"scale_and_bias": np.stack([self[f"{name}.weight"], self[f"{name}.bias"]])}

    def conv_norm(self, conv: str, norm: str) -> Tensors:
        statistics = np.stack([self[f"{norm}.running_mean"], self[f"{norm}.running_var"]])
        return {"kernel": self.kernel(conv), "mean_and_variance": statistics} | self.affine(norm)

    def residual_block(self, name: str, layers: int) -> Tensors:
        tensors: Tensors = {}
        for index in range(1, layers + 1):
            tensors |= under(f"conv{index}", self.conv_norm(f"{name}.conv{index}", f"{name}.bn{index}"))
        if f"{name}.downsample.0.weight" in self.tensors:
            tensors |= under("skip", self.conv_norm(f"{name}.downsample.0", f"{name}.downsample.1"))
        return tensors


def under(module: str, tensors: Tensors) -> Tensors:
    return {f"{module}/{path}": tensor for path, tensor in tensors.items()}


def stacked(module: str, layers: Sequence[Tensors]) -> Tensors:
    """The tensors of a `Repeat`."""
    paths = layers[0] if layers else {}
    return {f"{module}/each/{path}": np.stack([layer[path] for layer in layers]) for path in paths}


def without_collections(variables: dict[str, Any]) -> Tensors:
    return {path.partition("/")[2]: tensor for path, tensor in flatten_dict(variables, sep="/").items()}


def fill(variables: dict[str, Any], tensors: Tensors, source: str) -> dict[str, Any]:
    """The variables, with these tensors in their places. Each must have one."""
    flat = flatten_dict(variables, sep="/")
    places = {path.partition("/")[2]: path for path in flat}
    misfits = [
        path for path, tensor in tensors.items() if path not in places or flat[places[path]].shape != tensor.shape
    ]
    if misfits:
        raise UserError(
            f"{source} does not fit this network, in {first_few(misfits)}. Use the network it was made for."
        )
    return unflatten_dict(flat | {places[path]: tensor for path, tensor in tensors.items()}, sep="/")


def collection_of(path: str) -> str:
    """For a network that has no frozen weights."""
    return "batch_stats" if path.endswith("mean_and_variance") else "params"
