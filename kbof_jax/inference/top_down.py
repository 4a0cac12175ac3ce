"""Top-down prediction: one crop for each box."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from kbof_jax.core.crop import Affine, Boxes, align_windows, box_windows, grid_to_image, to_image, window_areas
from kbof_jax.core.errors import UserError
from kbof_jax.core.poses import SURE_JOINT, Poses
from kbof_jax.inference.route import Decoder, Joints, Route, check_finite
from kbof_jax.media.crops import CropRequest, Crops, cut_crops, warp_smoothly
from kbof_jax.media.images import Picture, Pixels
from kbof_jax.metrics.suppression import suppress_duplicates
from kbof_jax.weights.model_info import ModelInfo

Scores = Float[np.ndarray, " n"]

_CROPS_CUT_TOGETHER = 32  # so that a picture is decoded once for all of its subjects
_CLOSER_LOOKS, _BOX_OVER_JOINTS, _CLEARLY_SURER = 3, 1.2, 1.1


class TopDown:
    """A model, ready to predict."""

    def __init__(self, info: ModelInfo, route: Route, decoder: Decoder = "highest") -> None:
        self.info, self.route, self.decoder, self.batch_size = info, route, decoder, route.batch_size
        if decoder == "fields" and not info.has_fields:
            raise UserError("This model has no fields to choose its peaks by. Use the decoder 'highest'.")

    def predict(self, pixels: Pixels, boxes: Boxes, box_scores: Scores, flip_test: bool) -> Poses:
        """A pose for each box of one picture."""
        size = self.info.input_size
        matrices = grid_to_image(self._windows(boxes, size), size)
        batches = (np.stack([warp_smoothly(pixels, m, size) for m in matrices[part]]) for part in self._parts(boxes))
        return self._poses(batches, boxes, box_scores, flip_test)

    def predict_whole(self, pixels: Pixels, flip_test: bool) -> Poses:
        """The pose of a picture's one subject.

        A model knows only subjects that fill their box. So it looks again, round the joints that it found, for as long
        as that makes it clearly surer.
        """
        whole, certain = np.array([[0, 0, pixels.shape[1], pixels.shape[0]]], float), np.ones(1)
        best = self.predict(pixels, whole, certain, flip_test)
        for _ in range(_CLOSER_LOOKS):
            joints = best.keypoints[0, best.keypoint_scores[0] > SURE_JOINT]
            if len(joints) < 2 or (sides := _BOX_OVER_JOINTS * np.ptp(joints, axis=0)).max() < 1:
                break
            centre = (joints.min(axis=0) + joints.max(axis=0)) / 2
            closer = self.predict(pixels, np.array([[*(centre - sides / 2), *sides]]), certain, flip_test)
            if closer.keypoint_scores.mean() < _CLEARLY_SURER * best.keypoint_scores.mean():
                break
            best = closer
        return replace(best, boxes=whole)

    def predict_files(self, pictures: Sequence[Picture], boxes: Boxes, box_scores: Scores, flip_test: bool) -> Poses:
        """A pose for each box, whose picture stands at the same place in `pictures`."""
        windows, count = self._windows(boxes, self.info.input_size), len(self._parts(boxes))
        parts = self._parts(boxes, max(self.batch_size, _CROPS_CUT_TOGETHER))
        requests = (CropRequest(pictures[part], windows[part]) for part in parts)
        crops = chain.from_iterable(cut_crops(requests, self.info.input_size, warp_smoothly))
        batches = (np.stack(list(islice(crops, self.batch_size))) for _ in range(count))
        bar = tqdm(batches, total=count, desc="Predicting", unit="batch", leave=False, disable=None)
        return self._poses(bar, boxes, box_scores, flip_test)

    def distinct(self, poses: Poses) -> list[int]:
        """Which of one picture's poses repeat no better one, best first."""
        areas = window_areas(box_windows(poses.boxes, self.info.input_size))
        return suppress_duplicates(poses, areas, self.info.skeleton.sigmas)

    def _windows(self, boxes: Boxes, grid: tuple[int, int]) -> Affine:
        return align_windows(box_windows(boxes, self.info.input_size), grid, self.info.convention)

    def _parts(self, boxes: Boxes, size: int | None = None) -> list[slice]:
        size = size or self.batch_size
        return [slice(start, start + size) for start in range(0, len(boxes), size)]

    def _poses(self, batches: Iterable[Crops], boxes: Boxes, box_scores: Scores, flip_test: bool) -> Poses:
        skeleton, map_size = self.info.skeleton, self.info.map_size
        nothing = np.zeros((0, len(skeleton.joints), 2)), np.zeros((0, len(skeleton.joints)))
        found = [Joints(*nothing, np.zeros((0, len(skeleton.limbs))))]
        found += self.route.find_joints(batches, flip_test and self.info.can_flip, self.decoder)
        cells, heights = np.concatenate([own.cells for own in found]), np.concatenate([own.scores for own in found])
        limbs = np.concatenate([own.limb_scores for own in found]).clip(0, 1) if self.info.has_fields else None
        check_finite(Joints(cells, heights))
        joint_scores = heights.clip(0, 1)
        sure = joint_scores > SURE_JOINT
        scores = box_scores * (joint_scores * sure).sum(axis=1) / np.maximum(sure.sum(axis=1), 1)
        keypoints = to_image(cells, self._windows(boxes, map_size), map_size)
        return Poses(keypoints, joint_scores, scores, boxes, limbs)
