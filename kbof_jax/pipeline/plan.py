"""Which example each step sees, and how it is augmented: a pure function of the seed and the step."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from kbof_jax.core.crop import Affine, Boxes, Size, box_windows, to_grid, vary_windows
from kbof_jax.core.joint_names import words_of
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.core.typed import Within
from kbof_jax.datasets.records import UNLABELLED, Dataset, Labels
from kbof_jax.media.crops import CropRequest
from kbof_jax.pipeline.patches import Patches, cut_patches

Chance = Annotated[float, Within(0, 1)]

_MILD = 1 / 3
_LOWER_BODY = {"hip", "knee", "ankle"}
_UPPER_HALF_CHANCE = 0.7
_HALF_BODY_MIN_JOINTS = 9
_HALF_BODY_MARGIN = 1.2  # on top of every box's padding
_ERASED_SIDES = (0.15, 0.45)  # as shares of the crop's


@dataclass(frozen=True)
class Augmentation:
    enabled: bool = True
    flip: Chance = 0.5
    scale: Annotated[float, Within(0, 0.9)] = 0.25  # the deviation of the zoom, and its limit
    rotation: Annotated[float, Within(0, 180)] = 30.0  # the deviation in degrees, and half the limit
    rotation_chance: Chance = 0.6
    shift: Annotated[float, Within(0, 0.25)] = 0.0  # the deviation as a share of the box, and half the limit
    half_body: Chance = 0.0
    erase: Chance = 0.0  # of painting over a rectangle
    colour: Annotated[float, Within(0, 0.9)] = 0.0  # the limit of changes to brightness, contrast and saturation
    mild_ending: Chance = 0.0  # the last share of the run, in which crops look more like those of prediction

    def mild(self) -> Augmentation:
        names = ("scale", "rotation", "shift", "half_body", "erase", "colour")
        return replace(self, **{name: _MILD * getattr(self, name) for name in names})


class Truth(NamedTuple):
    """What a batch's targets are made from. `Batch` describes the parts."""

    keypoints: np.ndarray
    labelled: np.ndarray
    to_picture: np.ndarray | None = None
    unlabelled: np.ndarray | None = None


class PlannedBatch(NamedTuple):
    request: CropRequest
    keypoints: np.ndarray
    labelled: np.ndarray
    colour: Float[np.ndarray, "n 3"]
    erased: Float[np.ndarray, "n 4"] | None
    to_picture: np.ndarray | None
    unlabelled: np.ndarray | None


@dataclass(frozen=True)
class Plan:
    """The run is one endless row of examples, reshuffled every epoch. A step takes the next `batch_size` of them."""

    dataset: Dataset
    augmentation: Augmentation
    crop_size: Size
    map_size: Size
    batch_size: int
    seed: int
    steps: float = math.inf  # the run's length, once it is known
    patches: Patches | None = None  # to cut the crops from, in place of the whole pictures
    share: slice = field(default_factory=lambda: slice(None))  # the part of each batch that this host reads

    @property
    def own_batch_size(self) -> int:
        return len(range(self.batch_size)[self.share])

    @property
    def examples(self) -> Labels:
        """A row for each, with the picture and the box that its crops are cut from."""
        return self.dataset.subjects

    def steps_for(self, epochs: float) -> int:
        return math.ceil(epochs * len(self.examples) / self.batch_size)

    def with_patches(self) -> Plan:
        """The same crops, but cheap to cut from large pictures."""
        augment = self.augmentation
        zoom = (1 + augment.scale + 4 * augment.shift) * (_HALF_BODY_MARGIN if augment.half_body else 1)
        return replace(self, patches=cut_patches(self.dataset, self.examples, self.crop_size, zoom))

    def batch(self, step: int) -> PlannedBatch:
        skeleton, count = self.dataset.skeleton, len(self.examples)
        augment = self.augmentation if self.augmentation.enabled else Augmentation(False, 0.0, 0.0, 0.0)
        if step + 1 > (1 - augment.mild_ending) * self.steps:
            augment = augment.mild()
        places = range(step * self.batch_size, (step + 1) * self.batch_size)[self.share]
        draws = np.array([_epoch_draws(self.seed, place // count, count)[place % count] for place in places]).T
        index, zoom, turn, turns, flips, halves, upper = draws[:7]
        subjects = self.examples[index.astype(int)]

        boxes = _half_body_boxes(subjects, skeleton, halves < augment.half_body, upper < _UPPER_HALF_CHANCE)
        boxes[:, :2] += augment.shift * np.clip(draws[10:12].T, -2, 2) * boxes[:, 2:]
        mirror = (flips < augment.flip) & (skeleton.mirror_joints is not None)
        windows = vary_windows(
            box_windows(boxes, self.crop_size),
            scale=1 + augment.scale * np.clip(zoom, -1, 1),
            radians=np.radians(augment.rotation) * np.clip(turn, -2, 2) * (turns < augment.rotation_chance),
            mirror=mirror,
        )
        if self.patches:
            request = self.patches.request(index.astype(int), windows)
        else:
            request = CropRequest([self.dataset.pictures[picture] for picture in subjects.pictures], windows)
        colour = 1 + augment.colour * (2 * draws[7:10].T - 1)
        erased = _rectangles(draws[12] < augment.erase, draws[13:].T) if augment.erase else None
        return PlannedBatch(
            request, colour=colour.astype(np.float32), erased=erased, **self.truth(subjects, windows, mirror)._asdict()
        )

    def truth(self, examples: Labels, windows: Affine, mirror: np.ndarray) -> Truth:
        return Truth(*self.on_map(examples.keypoints, examples.flags > UNLABELLED, windows, mirror))

    def on_map(
        self, keypoints: np.ndarray, labelled: np.ndarray, windows: Affine, mirror: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keypoints in their windows' map cells, and which are labelled, with the sides swapped in a mirror."""
        cells = to_grid(keypoints.reshape(len(windows), -1, 2), windows, self.map_size).reshape(keypoints.shape)
        if swapped := list(self.dataset.skeleton.mirror_joints or ()):
            cells[mirror], labelled[mirror] = cells[mirror][..., swapped, :], labelled[mirror][..., swapped]
        return cells.astype(np.float32), labelled


@lru_cache(maxsize=4)
def _epoch_draws(seed: int, epoch: int, count: int) -> np.ndarray:
    """For each place in an epoch: its subject, then two normal draws, seven uniform, two normal and five uniform."""
    random = np.random.default_rng([seed, epoch])
    normal, uniform = random.standard_normal, random.random
    order = random.permutation(count)
    return np.column_stack([order, normal((count, 2)), uniform((count, 7)), normal((count, 2)), uniform((count, 5))])


def _rectangles(wanted: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom of a rectangle inside the unit square. An unwanted one is empty."""
    sides = np.interp(draws[:, :2], (0, 1), _ERASED_SIDES) * wanted[:, None]
    start = draws[:, 2:] * (1 - sides)
    return np.concatenate([start, start + sides], axis=1).astype(np.float32)


@lru_cache
def _lower_body(joints: tuple[str, ...]) -> Bool[np.ndarray, " j"]:
    return np.array([bool(_LOWER_BODY & words_of(name)) for name in joints])


def _half_body_boxes(subjects: Labels, skeleton: Skeleton, wanted: np.ndarray, upper: np.ndarray) -> Boxes:
    """The subjects' boxes, shrunk where wanted to the joints of one half of the body."""
    boxes, labelled = subjects.boxes.copy(), subjects.flags > UNLABELLED
    is_lower = _lower_body(skeleton.joints)
    for index in np.flatnonzero(wanted & is_lower.any() & (labelled.sum(axis=1) >= _HALF_BODY_MIN_JOINTS)):
        joints = subjects.keypoints[index, labelled[index] & (is_lower != upper[index])]
        if len(joints) > 2 and (sides := _HALF_BODY_MARGIN * np.ptp(joints, axis=0)).max() > 1:
            boxes[index] = [*(joints.mean(axis=0) - sides / 2), *sides]
    return boxes
