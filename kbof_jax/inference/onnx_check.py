"""Comparing an exported file, as ONNX Runtime runs it, with the JAX model."""

from functools import partial
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np

from kbof_jax.core.crop import align_windows, to_grid, to_image
from kbof_jax.core.errors import UserError
from kbof_jax.export.runtimes import Form, OnnxRuntime
from kbof_jax.inference.decoding import decode_maps
from kbof_jax.inference.networks import find_maps
from kbof_jax.inference.onnx_file import read_exported
from kbof_jax.media.crops import Crops
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.fixed_weights import fix_weights
from kbof_jax.weights.model_file import Model
from kbof_jax.weights.model_info import ModelFile, ModelInfo

_MOST_PIXELS, _MOST_SCORE, _MOST_OF_MAPS = 0.05, 1e-3, 1e-3
_TEST_CROPS = 4


class Agreement(NamedTuple):
    pixels: float  # the greatest distance, ties apart
    joints: int
    ties: int  # joints that rounding moves in JAX's decoder too, as between two peaks of one height


def check_exported(file: ModelFile, model: Model, crops: Crops) -> Agreement:
    """Refuses a float32 file that differs. It runs on batches of two sizes."""
    info, plain, runtime = model.info, Arithmetic(), OnnxRuntime()
    with jax.default_matmul_precision("highest"):  # accelerators would round float32 products
        expected = jax.jit(partial(find_maps, info, plain))(fix_weights(model.variables, plain), crops)
    expected_maps = [np.asarray(expected[name]) for name in info.map_shapes]
    found_maps = list(runtime.load(read_exported(file)[1].SerializeToString(), Form())(crops=crops).values())
    run = runtime.load(file.content, Form())
    parts = run(crops=crops[:1]), run(crops=crops[1:])
    keypoints, scores = (np.concatenate([part[name] for part in parts]) for name in ("keypoints", "scores"))

    (in_jax, expected_scores), (of_own_maps, _) = _decode(info, expected_maps), _decode(info, found_maps)
    distances = np.linalg.norm(keypoints - in_jax, axis=-1)
    is_tie = (distances > _MOST_PIXELS) & (np.linalg.norm(keypoints - of_own_maps, axis=-1) <= _MOST_PIXELS)
    pixels, score = distances[~is_tie].max(initial=0), np.abs(scores - expected_scores).max()
    of_maps = np.max([abs(a - b).max() / (abs(a).max() or 1) for a, b in zip(expected_maps, found_maps, strict=True)])
    if not (pixels <= _MOST_PIXELS and score <= _MOST_SCORE and of_maps <= _MOST_OF_MAPS):
        raise UserError(
            f"The export differs from the JAX model, by {pixels:.3g} pixels, {score:.3g} in a score and {of_maps:.3g} "
            "of its maps' height, so nothing was written. Report this, with the versions of jax and onnxruntime."
        )
    return Agreement(float(pixels), distances.size, int(is_tie.sum()))


def made_up_crops(info: ModelInfo) -> Crops:
    """Coloured blobs, each crop's of another size."""
    random = np.random.default_rng(0)
    grids = (random.integers(0, 256, (3 << index, 3 << index, 3), np.uint8) for index in range(_TEST_CROPS))
    return np.stack([cv2.resize(grid, info.input_size[::-1], interpolation=cv2.INTER_CUBIC) for grid in grids])


def _decode(info: ModelInfo, maps: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    joints = _decode_maps(info, False, "highest", *maps)
    whole = np.tile(np.eye(2, 3), (len(maps[0]), 1, 1))
    map_window, crop_window = (align_windows(whole, size, info.convention) for size in (info.map_size, info.input_size))
    points = to_image(np.asarray(joints.cells).reshape(len(whole), -1, 2), map_window, info.map_size)
    return to_grid(points, crop_window, info.input_size).reshape(joints.cells.shape), np.asarray(joints.scores).clip(
        0, 1
    )


_decode_maps = jax.jit(decode_maps, static_argnums=(0, 1, 2))
