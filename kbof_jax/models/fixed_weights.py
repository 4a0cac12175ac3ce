"""Work that prediction does to the weights once, instead of in every pass."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.specs import GeneratorSpec, TransformerSpec


def fix_weights(variables: dict[str, Any], arithmetic: Arithmetic) -> dict[str, Any]:
    """One tree of all collections, with adapters merged and matrices at the products' precision."""
    flat = {path[1:]: np.asarray(tensor) for path, tensor in flatten_dict(variables).items()}
    for *layer, name in list(flat):
        if name == "adapter_down":
            change = flat.pop((*layer, "adapter_down")) @ flat.pop((*layer, "adapter_up"))
            flat[(*layer, "matrix")] = flat[(*layer, "matrix")] + change
    for path, tensor in flat.items():
        is_matrix = path[-1] == "matrix" or (path[-1] == "kernel" and tensor.shape[-4:-2] == (1, 1))
        if is_matrix and arithmetic.bfloat16:
            narrow = tensor.astype(jnp.bfloat16)
            flat[path] = narrow.view(np.uint16) if arithmetic.tuned_for_cpu else narrow  # see `packing`
    return unflatten_dict(flat)


def as_variables(fixed: dict[str, Any]) -> dict[str, Any]:
    """What `Module.apply` takes. Each layer finds its weights in whichever collection it looks."""
    return dict.fromkeys(("params", "batch_stats", "base"), fixed)


def without_adapters(spec: GeneratorSpec) -> GeneratorSpec:
    """The network that fixed weights belong to."""
    if isinstance(spec.backbone, TransformerSpec):
        return replace(spec, backbone=replace(spec.backbone, adapter_rank=0))
    return spec
