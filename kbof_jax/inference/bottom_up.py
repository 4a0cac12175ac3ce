"""Bottom-up prediction: everyone in one pass over the whole picture, with no detector."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, chain

import numpy as np
from tqdm import tqdm

from kbof_jax.codecs.grouping import group_people
from kbof_jax.core.crop import Affine, box_windows, grid_to_image, picture_boxes, to_image
from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.inference.route import Decoder, Joints, Route, check_finite
from kbof_jax.media.crops import CropRequest, cut_crops, warp_smoothly
from kbof_jax.media.images import Picture, Pixels
from kbof_jax.weights.model_info import ModelInfo

log = logging.getLogger(__name__)

_SURE_PEAK = 0.5


class BottomUp:
    """A model, ready to predict. Each picture is scaled to fit its input, and centred there."""

    decoder: Decoder = "fields"

    def __init__(self, info: ModelInfo, route: Route) -> None:
        self.info, self.route, self.batch_size = info, route, route.batch_size

    def predict(self, pixels: Pixels, flip_test: bool) -> Poses:
        size, sides = self.info.input_size, np.array(pixels.shape[1::-1], float)
        crop = warp_smoothly(pixels, grid_to_image(self._windows(sides[None]), size)[0], size)
        (found,) = self.route.find_joints([crop[None]], flip_test and self.info.can_flip, self.decoder)
        return self._people(found, 0, sides)

    def predict_files(self, pictures: Sequence[Picture], flip_test: bool) -> Iterator[Poses]:
        sides = np.array([(picture.width, picture.height) for picture in pictures], float).reshape(-1, 2)
        parts = [list(part) for part in batched(range(len(pictures)), self.batch_size, strict=False)]
        requests = (CropRequest([pictures[i] for i in part], self._windows(sides[part])) for part in parts)
        crops = cut_crops(requests, self.info.input_size, warp_smoothly)
        bar = tqdm(crops, total=len(parts), desc="Predicting", unit="batch", leave=False, disable=None)
        batches = self.route.find_joints(bar, flip_test and self.info.can_flip, self.decoder)
        return chain.from_iterable(
            [self._people(found, row, sides[index]) for row, index in enumerate(part)]
            for found, part in zip(batches, parts, strict=True)
        )

    def _windows(self, sides: np.ndarray) -> Affine:
        return box_windows(picture_boxes(sides), self.info.input_size)

    def _people(self, found: Joints, row: int, sides: np.ndarray) -> Poses:
        found = Joints(*(None if part is None else part[row, None] for part in found))
        check_finite(found)
        window, size = self._windows(sides[None]), self.info.map_size
        peaks = to_image(found.cells.reshape(1, -1, 2).astype(float), window, size).reshape(found.cells.shape)
        # Training never says what the padding holds, so a peak there means nothing.
        cell = window[0, 0, 0] / size[1]
        heights = np.where((np.abs(peaks - (sides - 1) / 2) <= sides / 2 + cell).all(axis=-1), found.scores, 0)
        if heights[0, -1].max() > _SURE_PEAK:
            _say_once(f"A picture holds more subjects than the {self.info.most_subjects} that this model can find.")
        return group_found(Joints(peaks, heights, found.limb_scores), 0, self.info.skeleton)


def group_found(found: Joints, row: int, skeleton: Skeleton) -> Poses:
    """The people in one picture of a batch. A model of a single joint has no limbs, and each peak is a subject."""
    heights = found.scores[row]
    pairs = np.zeros((0, len(heights), len(heights))) if found.limb_scores is None else found.limb_scores[row]
    return group_people(found.cells[row], heights, pairs, skeleton)


@cache
def _say_once(warning: str) -> None:
    log.warning(warning)
