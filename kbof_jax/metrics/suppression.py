"""Dropping poses that repeat a better one."""

import numpy as np
from jaxtyping import Float

from kbof_jax.core.poses import Poses

_SAME_POSE = 0.9


def suppress_duplicates(poses: Poses, areas: Float[np.ndarray, " n"], sigmas: tuple[float, ...]) -> list[int]:
    """Hard OKS-NMS over the poses of one picture. Returns those kept, best first."""
    variances = (2 * np.array(sigmas)) ** 2
    kept: list[int] = []
    for index in np.argsort(-poses.scores, kind="stable").tolist():
        squared = ((poses.keypoints[kept] - poses.keypoints[index]) ** 2).sum(axis=-1)
        similarity = np.exp(-squared / (variances * (areas[kept] + areas[index])[:, None])).mean(axis=1)
        if not (similarity > _SAME_POSE).any():
            kept.append(index)
    return kept
