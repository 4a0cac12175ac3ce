"""Limbs for a skeleton that has none: the tree of the shortest and most rigid links between its joints."""

import numpy as np
from jaxtyping import Float

from kbof_jax.core.skeleton import Limbs
from kbof_jax.datasets.records import UNLABELLED, Labels

_MOST_DISTANCES = 40 * 10**6  # those of 2,000 subjects with 133 joints
_NEVER_TOGETHER = 1e9


def derive_limbs(labels: Labels, mirror_joints: tuple[int, ...] | None) -> Limbs:
    """Kruskal's algorithm. Links first join with their mirror images, so the tree is symmetric if it can be."""
    labels = labels[labels.scored]
    costs = _link_costs(
        labels[np.arange(0, len(labels), len(labels) * labels.flags.shape[1] ** 2 // _MOST_DISTANCES + 1)]
    )
    mirror = list(mirror_joints or range(len(costs)))
    costs = costs + costs[mirror][:, mirror]
    first, second = np.triu_indices(len(costs), 1)
    links = np.column_stack([first, second])[np.argsort(costs[first, second], kind="stable")].tolist()

    parts = np.arange(len(costs))  # the piece of the tree that each joint is in
    limbs: list[tuple[int, int]] = []
    for symmetric in (True, False):
        for a, b in links:
            if parts[a] == parts[b] or (symmetric and mirror[a] == b):
                continue
            image = (min(mirror[a], mirror[b]), max(mirror[a], mirror[b]))
            added, joined = sorted({(a, b), image}) if symmetric else [(a, b)], parts
            for start, end in added:
                joined = np.where(joined == joined[end], joined[start], joined)
            if len(np.unique(joined)) == len(costs) - len(limbs) - len(added):  # no loop has closed
                parts, limbs = joined, limbs + added
    return tuple(sorted(limbs))


def _link_costs(labels: Labels) -> Float[np.ndarray, "j j"]:
    """The mean plus the deviation of each distance, in units of the subject's size."""
    points = labels.keypoints / np.hypot(*labels.boxes[:, 2:].T)[:, None, None]
    labelled, rows = labels.flags > UNLABELLED, []
    for joint in range(points.shape[1]):
        lengths = np.linalg.norm(points - points[:, [joint]], axis=-1)
        known = np.ma.array(lengths, mask=~(labelled & labelled[:, [joint]]))
        rows.append((known.mean(axis=0) + known.std(axis=0)).filled(_NEVER_TOGETHER))
    return np.array(rows).round(6)  # so that one data set gives one tree, in whatever format it was written
