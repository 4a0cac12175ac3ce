"""What happened in each picture, which is enough to score any resampling of the pictures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

RESAMPLES = 1000

Weights = Float[np.ndarray, "resamples pictures"]  # how often each picture is drawn

_RECALLS = np.linspace(0, 1, 101)
_AT_ONCE = 100


class Pairing(NamedTuple):
    """For each label, the pose that it is judged by."""

    keypoints: Float[np.ndarray, "n j 2"]  # NaN where it has none
    closeness: Float[np.ndarray, " n"]  # in 0..1: OKS, or for MPII the share of joints found


@dataclass(frozen=True)
class Outcomes:
    hits: Int[np.ndarray, "pictures j"]
    labelled: Int[np.ndarray, "pictures j"]
    in_mean: Bool[np.ndarray, " j"]
    # For AP, which MPII has not. Poses are in pycocotools' order, by falling score, with a row for each OKS threshold.
    subjects: Int[np.ndarray, "categories pictures"]
    pose_pictures: Int[np.ndarray, " poses"]
    pose_categories: Int[np.ndarray, " poses"]
    is_true: Bool[np.ndarray, "thresholds poses"]
    is_false: Bool[np.ndarray, "thresholds poses"]  # one that is neither is ignored

    def scores(self, weights: Weights) -> dict[str, np.ndarray]:
        """The main score first, then any other, then `per_joint`: each for every resample, or NaN with no label."""
        hits, labelled = weights @ self.hits, weights @ self.labelled
        with np.errstate(invalid="ignore"):
            overall, per_joint = hits @ self.in_mean / (labelled @ self.in_mean), hits / labelled
            if not len(self.subjects):
                return {"PCKh": 100 * overall, "per_joint": 100 * per_joint}
            each = np.array([self._average_precision(weights, category) for category in range(len(self.subjects))])
            mean = np.nansum(each, axis=0) / np.isfinite(each).sum(axis=0)
        return {"AP": mean, "PCK": overall, "per_joint": per_joint}

    def resampled_scores(self) -> dict[str, np.ndarray]:
        """The draws depend only on the number of pictures, so two evaluations of one data set are paired."""
        parts = [self.scores(weights) for weights in _draws(len(self.hits))]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _average_precision(self, weights: Weights, category: int) -> np.ndarray:
        """COCO's. Precision peaks only at true poses, so the false ones between two of those are summed at once."""
        from scipy.sparse import csr_array

        own, subjects = self.pose_categories == category, weights @ self.subjects[category]
        pictures, total, columns = self.pose_pictures[own], np.zeros(len(weights)), np.ascontiguousarray(weights.T)
        for is_true, is_false in zip(self.is_true[:, own], self.is_false[:, own], strict=True):
            places = is_true.cumsum()[is_false], pictures[is_false]
            between = csr_array((np.ones(is_false.sum()), places), (is_true.sum() + 1, len(columns)))
            true, false = weights[:, pictures[is_true]].cumsum(axis=1), (between @ columns).T[:, :-1].cumsum(axis=1)
            precision = np.pad(true / np.maximum(true + false, 1), ((0, 0), (0, 1)))
            best_from = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            for row in np.flatnonzero(subjects):
                total[row] += best_from[row, np.searchsorted(true[row] / subjects[row], _RECALLS)].mean()
        return np.where(subjects > 0, total / len(self.is_true), np.nan)


def joint_outcomes(
    hits: np.ndarray, labelled: np.ndarray, in_mean: np.ndarray, pictures: np.ndarray, count: int
) -> Outcomes:
    """From each label's joints and picture, for a data set of `count` pictures. They have no part for AP yet."""
    sums = np.zeros((count, 2, hits.shape[1]), np.int32)
    np.add.at(sums, pictures, np.stack([hits & labelled, labelled], axis=1))
    no_poses, no_matches = np.zeros(0, int), np.zeros((0, 0), bool)
    return Outcomes(sums[:, 0], sums[:, 1], in_mean, np.zeros((0, count), int), *[no_poses] * 2, *[no_matches] * 2)


def interval(resampled: np.ndarray) -> list[float] | None:
    """The middle 95 %."""
    known = resampled[np.isfinite(resampled)]
    return np.percentile(known, [2.5, 97.5]).tolist() if len(known) else None


def _draws(pictures: int) -> Iterator[Weights]:
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES // _AT_ONCE):
        drawn = random.integers(pictures, size=(_AT_ONCE, pictures))
        yield np.array([np.bincount(row, minlength=pictures) for row in drawn], float)
