"""The networks and decoders as ONNX graphs, in float32, for any batch and any size of photo."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from onnx import ModelProto

from kbof_jax.core.crop import align_windows, grid_to_image
from kbof_jax.export.translate import translate
from kbof_jax.inference.decoding import decode_maps
from kbof_jax.inference.networks import detector_weights, find_boxes, find_maps
from kbof_jax.inference.route import Decoder, Joints
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.fixed_weights import fix_weights
from kbof_jax.models.specs import DETR_STRIDE
from kbof_jax.weights.model_file import Model
from kbof_jax.weights.model_info import ModelInfo

_PLAIN = Arithmetic()
_BATCH, _ROWS, _COLUMNS = jax.export.symbolic_shape("batch, rows, columns")


def network_graph(model: Model) -> ModelProto:
    """From `crops` to `heatmaps` and any `fields`."""
    network = partial(find_maps, model.info, _PLAIN, fix_weights(model.variables, _PLAIN))
    return translate(network, crops=jax.ShapeDtypeStruct((_BATCH, *model.info.input_size, 3), np.uint8))


def decoder_graph(info: ModelInfo, flip_test: bool, decoder: Decoder) -> ModelProto:
    """From those maps to the parts of `Joints`."""
    return _decoding(
        info, flip_test, decoder, lambda joints: {k: v for k, v in joints._asdict().items() if v is not None}
    )


def keypoints_graph(info: ModelInfo) -> ModelProto:
    """From those maps to `keypoints`, in the crop's pixels, and `scores`; if bottom-up, also `pair_scores`."""
    ((to_crop,), (to_map,)) = (
        grid_to_image(align_windows(np.eye(2, 3)[None], size, info.convention), size)
        for size in (info.input_size, info.map_size)
    )
    scale = (to_map.diagonal() / to_crop.diagonal()).astype(np.float32)
    shift = ((to_map[:, 2] - to_crop[:, 2]) / to_crop.diagonal()).astype(np.float32)

    def outputs(found: Joints) -> dict[str, Any]:
        pairs = {"pair_scores": found.limb_scores} if info.mode == "bottom_up" and info.has_fields else {}
        return {"keypoints": found.cells * scale + shift, "scores": found.scores.clip(0, 1)} | pairs

    return _decoding(info, False, "highest", outputs)


def detector_graph() -> ModelProto:
    weights = detector_weights(_PLAIN)
    return translate(
        lambda image, size: {"boxes": find_boxes(_PLAIN, weights, image, size)},
        image=jax.ShapeDtypeStruct((1, DETR_STRIDE * _ROWS, DETR_STRIDE * _COLUMNS, 3), np.uint8),
        size=jax.ShapeDtypeStruct((2,), np.int32),
    )


def _decoding(
    info: ModelInfo, flip_test: bool, decoder: Decoder, outputs: Callable[[Joints], dict[str, Any]]
) -> ModelProto:
    batch = 2 * _BATCH if flip_test else _BATCH
    inputs = {name: jax.ShapeDtypeStruct((batch, *shape), np.float32) for name, shape in info.map_shapes.items()}
    return translate(lambda *maps: outputs(decode_maps(info, flip_test, decoder, *maps)), **inputs)
