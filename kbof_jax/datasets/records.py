"""The one form that every labelled data set takes."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from kbof_jax.core.crop import Boxes, clip_boxes
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.media.images import Picture

ImageId = int | str
CategoryId = int | str
Format = Literal["COCO", "MPII", "YOLO"]

UNLABELLED, HIDDEN, VISIBLE = 0, 1, 2


@dataclass(frozen=True)
class Labels:
    """Every annotation, crowds and subjects without keypoints included, as one row of each array."""

    pictures: Int[np.ndarray, " n"]  # an index into the data set's pictures
    keypoints: Float[np.ndarray, "n j 2"]  # zero where unlabelled
    flags: Int[np.ndarray, "n j"]
    boxes: Boxes
    areas: Float[np.ndarray, " n"]
    crowds: Bool[np.ndarray, " n"]
    categories: Int[np.ndarray, " n"]  # an index into the data set's category ids
    head_sizes: Float[np.ndarray, " n"]  # PCKh's unit, which only MPII's validation split has; otherwise zero

    def __getitem__(self, chosen: np.ndarray) -> Labels:
        return Labels(**{name: array[chosen] for name, array in vars(self).items()})

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def scored(self) -> Bool[np.ndarray, " n"]:
        """Which annotations a prediction is expected for."""
        return ~self.crowds & (self.flags > UNLABELLED).any(axis=1)


@dataclass(frozen=True)
class Dataset:
    name: str
    skeleton: Skeleton
    category_ids: tuple[CategoryId, ...]
    image_ids: tuple[ImageId, ...]
    pictures: tuple[Picture, ...]
    labels: Labels
    notes: tuple[str, ...] = ()  # what was derived or assumed while reading
    format: Format = "COCO"  # in which the labels were first written

    @property
    def has_head_sizes(self) -> bool:
        return bool(self.labels.head_sizes.any())

    @property
    def labelled_pictures(self) -> Int[np.ndarray, " n"]:
        """The indices of those that hold a scored subject."""
        return np.unique(self.labels.pictures[self.labels.scored])

    @property
    def picture_sizes(self) -> Float[np.ndarray, "p 2"]:
        return np.array([(picture.width, picture.height) for picture in self.pictures], float).reshape(-1, 2)

    @cached_property
    def subjects(self) -> Labels:
        """The annotations that get a crop, with their boxes clipped to the picture. MPII's crop rule clips none."""
        labels = self.labels
        clipped = clip_boxes(labels.boxes, self.picture_sizes[labels.pictures])
        sides, far_corners = clipped[:, 2:], labels.boxes[:, :2] + labels.boxes[:, 2:]
        in_picture = (sides.min(axis=1) >= 0) & (sides.max(axis=1) > 0) & (far_corners.min(axis=1) > 0)
        return (labels if self.format == "MPII" else replace(labels, boxes=clipped))[labels.scored & in_picture]

    def with_notes(self, *notes: str) -> Dataset:
        return replace(self, notes=(*self.notes, *notes))

    def select_pictures(self, chosen: Bool[np.ndarray, " p"]) -> Dataset:
        kept, labels = np.flatnonzero(chosen), self.labels[chosen[self.labels.pictures]]
        return replace(
            self,
            image_ids=tuple(self.image_ids[index] for index in kept),
            pictures=tuple(self.pictures[index] for index in kept),
            labels=replace(labels, pictures=np.searchsorted(kept, labels.pictures)),
        )

    @property
    def subject_pictures(self) -> list[Picture]:
        """Those that crops are cut from, each once."""
        return [self.pictures[index] for index in np.unique(self.subjects.pictures)]

    def fingerprint(self) -> str:
        """Changes with the labels, but not with the folder that they lie in."""
        digest = hashlib.sha256(repr((self.skeleton, [picture.path.name for picture in self.pictures])).encode())
        if self.skeleton.stated_mirror is not None:
            digest.update(repr(self.skeleton.stated_mirror).encode())
        for name, array in vars(self.labels).items():
            if name not in ("categories", "head_sizes") or array.any():  # stored runs have fingerprints without them
                digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()[:16]
