"""DETR's weights, from the names and layouts of `transformers` to ours."""

from typing import Any

from flax.traverse_util import unflatten_dict

from kbof_jax.models.detr import DetrSpec
from kbof_jax.weights.torch_layers import Source, Tensors, collection_of, stacked, under

_RESNET = "model.backbone.conv_encoder.model"


def convert_detr(source: Source, spec: DetrSpec) -> dict[str, Any]:
    """The variables of our `Detr`."""
    tensors = under("backbone/stem", source.conv_norm(f"{_RESNET}.conv1", f"{_RESNET}.bn1"))
    for stage, count in enumerate(spec.bottlenecks):
        first, *rest = (source.residual_block(f"{_RESNET}.layer{stage + 1}.{block}", 3) for block in range(count))
        tensors |= under(f"backbone/widen{stage}", first) | stacked(f"backbone/stage{stage}", rest)
    for half, attentions in (("encoder", ["self"]), ("decoder", ["self", "cross"])):
        layers = [_layer(source, f"model.{half}.layers.{index}", attentions) for index in range(spec.depth)]
        tensors |= stacked(half, layers)
    linear = {"project": "model.input_projection", "classes": "class_labels_classifier"}
    for ours, theirs in (linear | {f"box{index}": f"bbox_predictor.layers.{index}" for index in range(3)}).items():
        tensors |= under(ours, source.linear(theirs))
    tensors |= under("norm", source.affine("model.decoder.layernorm"))
    tensors["positions"] = source["model.query_position_embeddings.weight"]
    return unflatten_dict({f"{collection_of(path)}/{path}": tensor for path, tensor in tensors.items()}, sep="/")


def _layer(source: Source, prefix: str, attentions: list[str]) -> Tensors:
    tensors = under("widen", source.linear(f"{prefix}.fc1")) | under("narrow", source.linear(f"{prefix}.fc2"))
    for ours, theirs in zip(attentions, ("self_attn", "encoder_attn"), strict=False):
        tensors |= under(f"{ours}_norm", source.affine(f"{prefix}.{theirs}_layer_norm"))
        for part in ("q", "k", "v", "out"):
            tensors |= under(f"{ours}/{part}", source.linear(f"{prefix}.{theirs}.{part}_proj"))
    return tensors | under("norm", source.affine(f"{prefix}.final_layer_norm"))
