"""The host's half of bottom-up decoding: peaks are matched limb by limb, and assembled into people.

A peak is known by its number, rank * joints + joint. A piece is a row of peaks' numbers, one for each joint.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from kbof_jax.core.poses import SURE_JOINT, Poses
from kbof_jax.core.skeleton import Skeleton

Pieces = Int[np.ndarray, "pieces j"]

_LEAST_PEAK = 0.1
_MISSING = -1
_FEWEST_JOINTS = 3
_REACH = 1.5  # of one missing limb, in lengths of the person's longest found one


def group_people(
    peaks: Float[np.ndarray, "k j 2"],
    heights: Float[np.ndarray, "k j"],
    pair_scores: Float[np.ndarray, "c k k"],
    skeleton: Skeleton,
    merge_pieces: bool = True,
) -> Poses:
    """Everyone, best first. A joint that was not found has score 0, and lies at the nearest one that was."""
    joints, (first, second) = len(skeleton.joints), np.array(skeleton.limbs, int).reshape(-1, 2).T
    is_real, heights = heights >= _LEAST_PEAK, heights.astype(float)
    pair_scores = pair_scores * (is_real.T[first, :, None] & is_real.T[second, None, :])
    limb, start, end = match_pairs(pair_scores)
    pieces = _assemble(is_real, start * joints + first[limb], end * joints + second[limb])
    points, hops = peaks.reshape(-1, 2), skeleton.hops
    if merge_pieces:
        pieces = _merge(pieces, points, hops)

    is_found = pieces != _MISSING
    scores = np.where(is_found, heights.ravel()[pieces].clip(0, 1), 0.0)
    people = np.flatnonzero((scores > SURE_JOINT).sum(axis=1) >= skeleton.enough(_FEWEST_JOINTS))
    kept = people[np.argsort(-scores[people].sum(axis=1), kind="stable")]
    pieces, is_found, scores = pieces[kept], is_found[kept], scores[kept]

    nearest = np.where(is_found[:, None, :], hops, np.inf).argmin(axis=2)
    keypoints = points[np.take_along_axis(pieces, nearest, axis=1)].astype(float)
    links = pair_scores[np.arange(len(first)), pieces[:, first] // joints, pieces[:, second] // joints].astype(float)
    boxes = np.concatenate([keypoints.min(axis=1), np.ptp(keypoints, axis=1).clip(1)], axis=1)
    limb_scores = (links * (is_found[:, first] & is_found[:, second])).clip(0, 1) if len(first) else None
    return Poses(keypoints, scores, scores.mean(axis=1), boxes, limb_scores)


def match_pairs(scores: Float[np.ndarray, "c k k"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The limbs, starts and ends of the pairs taken by falling score, each end once in a limb; best first.

    Taking every pair that is the best of both its ends, again and again, gives the same in a few array passes.
    """
    left, is_taken = scores.copy(), np.zeros(scores.shape, bool)
    limbs, starts = np.indices(scores.shape[:2])
    while left.any():
        ends = left.argmax(axis=2)
        is_best = (left.argmax(axis=1)[limbs, ends] == starts) & (left[limbs, starts, ends] > 0)
        limb, start, end = limbs[is_best], starts[is_best], ends[is_best]
        is_taken[limb, start, end] = True
        left[limb, start, :] = left[limb, :, end] = 0
    taken = np.flatnonzero(is_taken)
    limb, start, end = np.unravel_index(taken[np.argsort(-scores.ravel()[taken], kind="stable")], scores.shape)
    return limb, start, end


def _assemble(is_real: Bool[np.ndarray, "k j"], starts: np.ndarray, ends: np.ndarray) -> Pieces:
    """Each link in turn joins its ends' pieces, unless they have a kind of joint in common."""
    joints, real = is_real.shape[1], np.flatnonzero(is_real)
    owners = list(range(is_real.size))
    kinds = [1 << joint for joint in range(joints)] * len(is_real)  # each piece's joints, as bits
    for a, b in zip(starts.tolist(), ends.tolist(), strict=True):
        while owners[a] != a:
            a = owners[a]
        while owners[b] != b:
            b = owners[b]
        if not kinds[a] & kinds[b]:
            owners[b], kinds[a] = a, kinds[a] | kinds[b]
    roots = np.array(owners)
    while (roots[roots] != roots).any():
        roots = roots[roots]
    distinct, rows = np.unique(roots[real], return_inverse=True)
    pieces = np.full((len(distinct), joints), _MISSING)
    pieces[rows, real % joints] = real
    return pieces


def _merge(pieces: Pieces, points: Float[np.ndarray, "peaks 2"], hops: Float[np.ndarray, "j j"]) -> Pieces:
    """Join pieces that a hidden joint has parted: they share no kind of joint, and lie within reach of each other."""
    is_found, pieces = pieces != _MISSING, pieces.copy()
    counts, shared = is_found.sum(axis=1), is_found.astype(np.float32) @ is_found.T.astype(np.float32)
    larger, smaller = np.nonzero((shared == 0) & (counts[:, None] >= np.maximum(counts, 2)))
    if not len(larger):
        return pieces
    first, second = np.nonzero(hops == 1)
    lengths = np.linalg.norm(points[pieces[:, first]] - points[pieces[:, second]], axis=-1)
    longest = (lengths * (is_found[:, first] & is_found[:, second])).max(axis=1)

    # The gap is measured between the two joints that are nearest along the skeleton.
    from_each = np.where(is_found[:, :, None], hops, np.inf)
    apart = np.where(is_found[smaller], from_each.min(axis=1)[larger], np.inf)
    far = apart.argmin(axis=1)
    near = from_each.argmin(axis=1)[larger, far]
    gaps = np.linalg.norm(points[pieces[larger, near]] - points[pieces[smaller, far]], axis=-1)
    stretch = gaps / np.maximum(hops[near, far] * np.maximum(longest[larger], longest[smaller]), 1e-6)

    owners = np.arange(len(pieces))
    for pair in np.argsort(stretch, kind="stable")[: (stretch <= _REACH).sum()]:
        a, b = owners[larger[pair]], owners[smaller[pair]]
        if (np.minimum(pieces[a], pieces[b]) == _MISSING).all():
            pieces[a], pieces[b], owners[owners == b] = np.maximum(pieces[a], pieces[b]), _MISSING, a
    return pieces
