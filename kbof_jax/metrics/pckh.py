"""MPII's PCKh, as HRNet's authors compute it."""

from typing import Any

import numpy as np
from jaxtyping import Float

from kbof_jax.core.skeleton import MPII
from kbof_jax.datasets.records import HIDDEN, UNLABELLED, VISIBLE, Dataset
from kbof_jax.metrics.coco import share
from kbof_jax.metrics.outcomes import Outcomes, Pairing, joint_outcomes

PCKH_THRESHOLD = 0.5  # of the head's size

_FINE_THRESHOLD = 0.1
_NOT_IN_MEANS = ("pelvis", "thorax")
_PAIRED_PARTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_JOINT_OF_HEAD = "head_top"


def score_pckh(keypoints: Float[np.ndarray, "n j 2"], dataset: Dataset) -> tuple[dict[str, Any], Outcomes, Pairing]:
    """Scores in 0..100, for one pose per label. A mean is all its hits over all its labelled joints."""
    labels, joints = dataset.labels, MPII.joints
    errors = np.linalg.norm(keypoints - labels.keypoints, axis=-1) / labels.head_sizes[:, None]
    hits, labelled = errors <= PCKH_THRESHOLD, labels.flags > UNLABELLED
    in_mean = ~np.isin(joints, _NOT_IN_MEANS)
    counted = labelled & in_mean
    per_joint = {name: _percent(hits[:, j], labelled[:, j]) for j, name in enumerate(joints)}
    pairs = {part: [per_joint.get(f"{side}_{part}") for side in ("left", "right")] for part in _PAIRED_PARTS}
    per_part = {part: None if a is None or b is None else (a + b) / 2 for part, (a, b) in pairs.items()}
    scores = {
        "PCKh": _percent(hits, counted),
        "PCKh@0.1": _percent(errors <= _FINE_THRESHOLD, counted),
        "PCKh_visible": _percent(hits, counted & (labels.flags == VISIBLE)),
        "PCKh_hidden": _percent(hits, counted & (labels.flags == HIDDEN)),
        "PCKh_per_part": {"head": per_joint.get(_JOINT_OF_HEAD)} | per_part,
        "PCKh_per_joint": per_joint,
    }
    pairing = Pairing(keypoints, (hits & labelled).sum(axis=1) / labelled.sum(axis=1).clip(1))
    return scores, joint_outcomes(hits, labelled, in_mean, labels.pictures, len(dataset.pictures)), pairing


def _percent(hits: np.ndarray, counted: np.ndarray) -> float | None:
    found = share(hits, counted)
    return None if found is None else 100 * found
