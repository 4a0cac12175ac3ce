"""Work that prediction does to the weights once, instead of in every pass."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.norm import scale_and_shift
from kbof_jax.models.specs import GeneratorSpec, TransformerSpec


def fix_weights(variables: dict[str, Any], arithmetic: Arithmetic) -> dict[str, Any]:
    """One tree of all collections, with adapters merged and matrices at the products' precision."""
    flat = {path[1:]: np.asarray(tensor) for path, tensor in flatten_dict(variables).items()}
    for *layer, name in list(flat):
        if name == "adapter_down":
            change = flat.pop((*layer, "adapter_down")) @ flat.pop((*layer, "adapter_up"))
            flat[(*layer, "matrix")] = flat[(*layer, "matrix")] + change
    if arithmetic.activations == "bfloat16":
        _fold_norms(flat)
    for path, tensor in flat.items():
        is_matrix = path[-1] == "matrix" or (path[-1] == "kernel" and tensor.shape[-4:-2] == (1, 1))
        if is_matrix and arithmetic.bfloat16:
            narrow = tensor.astype(jnp.bfloat16)
            flat[path] = narrow.view(np.uint16) if arithmetic.tuned_for_cpu else narrow  # see `packing`
    return unflatten_dict(flat)


def _fold_norms(flat: dict[tuple[str, ...], np.ndarray]) -> None:
    """A convolution, its bias, a residual sum and a ReLU are one cuDNN kernel, if all have one type."""
    for *layer, name in list(flat):
        if name == "kernel" and (*layer, "mean_and_variance") in flat:
            scale, shift = scale_and_shift(
                flat.pop((*layer, "scale_and_bias")), flat.pop((*layer, "mean_and_variance"))
            )
            flat[(*layer, "kernel")] = (flat[(*layer, "kernel")] * scale[..., None, None, None, :]).astype(jnp.bfloat16)
            flat[(*layer, "bias")] = shift.astype(jnp.bfloat16)


def as_variables(fixed: dict[str, Any]) -> dict[str, Any]:
    """What `Module.apply` takes. Each layer finds its weights in whichever collection it looks."""
    return dict.fromkeys(("params", "batch_stats", "base"), fixed)


def without_adapters(spec: GeneratorSpec) -> GeneratorSpec:
    """The network that fixed weights belong to."""
    if isinstance(spec.backbone, TransformerSpec):
        return replace(spec, backbone=replace(spec.backbone, adapter_rank=0))
    return spec
