"""The one form that every labelled data set takes."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from kbof_jax.core.crop import Boxes, clip_boxes
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.media.images import Picture

ImageId = int | str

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

    def __getitem__(self, chosen: np.ndarray) -> "Labels":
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
    category_id: int | str
    image_ids: tuple[ImageId, ...]
    pictures: tuple[Picture, ...]
    labels: Labels
    notes: tuple[str, ...] = ()  # what was derived or assumed while reading

    @cached_property
    def subjects(self) -> Labels:
        """The annotations that get a crop, with their boxes clipped to the picture."""
        sizes = np.array([(picture.width, picture.height) for picture in self.pictures], float).reshape(-1, 2)
        clipped = replace(self.labels, boxes=clip_boxes(self.labels.boxes, sizes[self.labels.pictures]))
        sides = clipped.boxes[:, 2:]
        return clipped[clipped.scored & (sides.min(axis=1) >= 0) & (sides.max(axis=1) > 0)]

    def select_pictures(self, chosen: Bool[np.ndarray, " p"]) -> "Dataset":
        kept, labels = np.flatnonzero(chosen), self.labels[chosen[self.labels.pictures]]
        return replace(
            self,
            image_ids=tuple(self.image_ids[index] for index in kept),
            pictures=tuple(self.pictures[index] for index in kept),
            labels=replace(labels, pictures=np.searchsorted(kept, labels.pictures)),
        )

    def fingerprint(self) -> str:
        """Changes with the labels, but not with the folder that they lie in."""
        digest = hashlib.sha256(repr((self.skeleton, [picture.path.name for picture in self.pictures])).encode())
        for array in vars(self.labels).values():
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()[:16]
