"""Top-down prediction: one crop for each box."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from tqdm import tqdm

from kbof_jax.codecs.heatmaps import decode_heatmaps, unflip_heatmaps
from kbof_jax.core.crop import Boxes, box_windows, to_image
from kbof_jax.core.poses import SURE_JOINT, Poses
from kbof_jax.media.crops import CropRequest, cut_crops
from kbof_jax.media.images import Picture
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.generator import Generator, normalise_pixels
from kbof_jax.weights.model_file import Model, ModelInfo


class TopDown:
    """A model, ready to predict."""

    def __init__(self, model: Model, arithmetic: Arithmetic, flip_test: bool = False) -> None:
        self.info, self.arithmetic = model.info, arithmetic
        # A model that never saw a mirrored crop only spoils its heatmaps with those of one.
        self.flip_test = flip_test and self.info.trained_on_mirrors and self.info.skeleton.mirror_joints is not None
        self.variables = jax.device_put(model.variables, jax.local_devices()[0])
        # One fixed size, so nothing compiles twice. On a CPU, small batches stay in the cache.
        height, width = self.info.input_size
        self.batch_size = max(1, min(32, 200_000 // (height * width))) if arithmetic.tuned_for_cpu else 64

    def predict(self, pictures: Sequence[Picture], boxes: Boxes, box_scores: Float[np.ndarray, " n"]) -> Poses:
        """A pose for each box, whose picture stands at the same place in `pictures`."""
        windows, size, joints = (
            box_windows(boxes, self.info.input_size),
            self.batch_size,
            len(self.info.skeleton.joints),
        )
        requests = (CropRequest(pictures[i : i + size], windows[i : i + size]) for i in range(0, len(boxes), size))
        results = [np.zeros((0, joints, 3), np.float32)]
        with tqdm(total=len(boxes), desc="Predicting", unit="crop", leave=False, disable=None) as bar:
            for crops in cut_crops(requests, self.info.input_size):
                padded = np.pad(crops, ((0, size - len(crops)), (0, 0), (0, 0), (0, 0)))
                results.append(np.asarray(self.find_joints(padded))[: len(crops)])
                bar.update(len(crops))
        found = np.concatenate(results).astype(float)
        joint_scores = found[..., 2].clip(0, 1)
        sure = joint_scores > SURE_JOINT
        scores = box_scores * (joint_scores * sure).sum(axis=1) / np.maximum(sure.sum(axis=1), 1)
        return Poses(to_image(found[..., :2], windows, self.info.map_size), joint_scores, scores, boxes)

    def find_joints(self, crops: UInt8[np.ndarray, "n h w 3"]) -> Float[Array, "n j 3"]:
        """Each joint's x and y in map cells, and its score."""
        return _find_joints(self.info, self.arithmetic, self.flip_test, self.variables, crops)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _find_joints(info: ModelInfo, arithmetic: Arithmetic, flip_test: bool, variables: Any, crops: Array) -> Array:
    images = normalise_pixels(jnp.concatenate([crops, crops[:, :, ::-1]]) if flip_test else crops)
    maps: Any = Generator(info.generator, info.skeleton, arithmetic).apply(variables, images)
    return joints_from_heatmaps(maps.heatmaps[-1], info, flip_test)


def joints_from_heatmaps(heatmaps: Array, info: ModelInfo, flip_test: bool) -> Float[Array, "n j 3"]:
    """Decode heatmaps. Under the flip test, their second half are those of the mirrored crops."""
    if flip_test and info.skeleton.mirror_joints:
        plain, mirrored = jnp.split(heatmaps, 2)
        heatmaps = (plain + unflip_heatmaps(mirrored, info.skeleton.mirror_joints)) / 2
    cells, scores = decode_heatmaps(heatmaps, info.sigma)
    return jnp.concatenate([cells, scores[..., None]], axis=-1)
