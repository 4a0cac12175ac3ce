"""Predicted poses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

SURE_JOINT = 0.2  # a joint above this score counts towards its pose's score
DRAWN_JOINT = 1.5 * SURE_JOINT


@dataclass(frozen=True)
class Poses:
    """Any number of poses, none included, in image pixels. Indexing, by a number too, gives `Poses`."""

    keypoints: Float[np.ndarray, "n j 2"]
    keypoint_scores: Float[np.ndarray, "n j"]
    scores: Float[np.ndarray, " n"]
    boxes: Float[np.ndarray, "n 4"]
    limb_scores: Float[np.ndarray, "n c"] | None = None  # line integrals, where the model has fields
    track_ids: Int[np.ndarray, " n"] | None = None  # in a video, from 1

    @staticmethod
    def joined(parts: Sequence[Poses]) -> Poses:
        """One after another. There must be a part, if only an empty one."""
        names = [name for name, array in vars(parts[0]).items() if array is not None]
        return replace(parts[0], **{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: int | slice | list[int] | np.ndarray) -> Poses:
        rows = np.atleast_1d(np.arange(len(self))[chosen])
        return replace(self, **{name: array[rows] for name, array in vars(self).items() if array is not None})
