"""DINOv2's weights, from the names and layouts of `transformers` to ours."""

import cv2
import numpy as np

from kbof_jax.core.crop import Size
from kbof_jax.models.specs import TransformerSpec
from kbof_jax.weights.torch_layers import Source, Tensors, stacked, under

ENCODER = "backbone/encoder"  # its place in a generator

_LINEAR = {"mix": "attention.output.dense", "widen": "mlp.fc1", "narrow": "mlp.fc2"}


def convert_dinov2(source: Source, spec: TransformerSpec, input_size: Size) -> Tensors:
    """Every tensor of our `Dinov2` but the adapters."""
    kernel = source.kernel("embeddings.patch_embeddings.projection")
    positions = source["embeddings.position_embeddings"][0].copy()
    positions[0] += source["embeddings.cls_token"].ravel()
    side = round((len(positions) - 1) ** 0.5) * spec.patch
    blocks = [_block(source, f"encoder.layer.{index}") for index in range(spec.depth)]
    return {
        "patches/matrix": kernel.reshape(-1, kernel.shape[-1]),
        "patches/bias": source["embeddings.patch_embeddings.projection.bias"],
        "positions": resize_positions(positions, spec.patch, (side, side), input_size),
        **stacked("frozen", blocks[: spec.frozen_blocks]),
        **stacked("tuned", blocks[spec.frozen_blocks :]),
        **under("norm", source.affine("layernorm")),
    }


def resize_positions(positions: np.ndarray, patch: int, old: Size, new: Size) -> np.ndarray:
    """The position embedding for another input size. OpenCV's bicubic rule is PyTorch's."""
    planes = positions[1:].T.reshape(-1, old[0] // patch, old[1] // patch)
    resized = [cv2.resize(plane, (new[1] // patch, new[0] // patch), interpolation=cv2.INTER_CUBIC) for plane in planes]
    return np.concatenate([positions[:1], np.reshape(resized, (len(planes), -1)).T])


def _block(source: Source, prefix: str) -> Tensors:
    parts = [source.linear(f"{prefix}.attention.attention.{part}") for part in ("query", "key", "value")]
    block = {f"qkv/{name}": np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}
    block["layer_scales"] = np.stack([source[f"{prefix}.layer_scale{index}.lambda1"] for index in (1, 2)])
    for ours, theirs in _LINEAR.items():
        block |= under(ours, source.linear(f"{prefix}.{theirs}"))
    for norm in ("norm1", "norm2"):
        block |= under(norm, source.affine(f"{prefix}.{norm}"))
    return block
