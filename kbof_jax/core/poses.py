"""Predicted poses."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

SURE_JOINT = 0.2  # a joint above this score counts towards its pose's score, and is drawn


@dataclass(frozen=True)
class Poses:
    """Any number of poses, none included, in image pixels. Indexing with a slice, mask or list gives `Poses`."""

    keypoints: Float[np.ndarray, "n j 2"]
    keypoint_scores: Float[np.ndarray, "n j"]
    scores: Float[np.ndarray, " n"]
    boxes: Float[np.ndarray, "n 4"]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: slice | list[int] | np.ndarray) -> "Poses":
        return Poses(self.keypoints[chosen], self.keypoint_scores[chosen], self.scores[chosen], self.boxes[chosen])
