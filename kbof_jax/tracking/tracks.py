"""What is remembered of one subject, and how well a pose fits that."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from kbof_jax.core.poses import SURE_JOINT, Poses
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.media.images import Pixels
from kbof_jax.tracking.one_euro import OneEuro

LONGEST_GUESS_SECONDS = 1.0  # for which a subject is taken to move on unseen

_ALONG_LIMBS = np.array([0.25, 0.5, 0.75])
_COLOUR_SIDE = 480  # larger frames are averaged down to about this
_BEST_SHARE = 0.6
_TRUST_BESIDE = 0.2
_VELOCITY_SECONDS, _COLOUR_SECONDS = 0.3, 1.0  # how quickly each follows a change


@dataclass(frozen=True)
class Sightings:
    """Poses, as tracking compares them."""

    points: Float[np.ndarray, "n j 2"]
    is_sure: Bool[np.ndarray, "n j"]
    sizes: Float[np.ndarray, " n"]
    colours: Float[np.ndarray, "n parts 3"]  # of each limb, or of the joint where there is only one
    has_colour: Bool[np.ndarray, "n parts"]


def sight(poses: Poses, pixels: Pixels, skeleton: Skeleton) -> Sightings:
    first, second = np.array(skeleton.limbs or ((0, 0),)).T
    points, is_sure = poses.keypoints, poses.keypoint_scores > SURE_JOINT
    shrink = max(1, min(max(pixels.shape[:2]) // _COLOUR_SIDE, *pixels.shape[:2]))
    small = cv2.resize(pixels, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    samples = points[:, first, None] + _ALONG_LIMBS[:, None] * (points[:, second] - points[:, first])[:, :, None]
    x, y = np.moveaxis(((samples + 0.5) / shrink).clip(0, np.array(small.shape[1::-1]) - 1).astype(int), -1, 0)
    # A subject of one joint has no size of its own.
    sizes = poses.boxes[:, 2:].max(axis=1).clip(max(pixels.shape[:2]) / (50 if skeleton.limbs else 10))
    return Sightings(points, is_sure, sizes, small[y, x].mean(axis=2) / 255, is_sure[:, first] & is_sure[:, second])


class Track:
    def __init__(self, number: int, time: float, seen: Sightings, row: int) -> None:
        self.number, self.time, self.velocity, self.age = number, time, np.zeros(2), 0.0
        self.points, self.is_sure, self.size = seen.points[row], seen.is_sure[row], float(seen.sizes[row])
        self.colours, self.has_colour = seen.colours[row], seen.has_colour[row]
        self.filter = OneEuro(len(self.points))

    def expected(self, time: float) -> Float[np.ndarray, "j 2"]:
        return self.points + self.velocity * min(time - self.time, LONGEST_GUESS_SECONDS)

    def should_be_in(self, pixels: Pixels, time: float) -> bool:
        centre = self.expected(time)[self.is_sure].mean(axis=0)
        return bool(((centre >= 0) & (centre < pixels.shape[1::-1])).all())

    def distances(self, time: float, seen: Sightings) -> tuple[np.ndarray, np.ndarray]:
        """How far each pose lies from where this subject should be, in its sizes; and how unlike it looks, in 0..1."""
        gaps = np.linalg.norm(seen.points - self.expected(time), axis=-1) / ((seen.sizes[:, None] + self.size) / 2)
        shared = seen.is_sure & self.is_sure
        away = _mean_of_best(gaps, shared | ~shared.any(axis=1, keepdims=True))
        return away, _mean_of_best(np.abs(seen.colours - self.colours).mean(axis=-1), seen.has_colour & self.has_colour)

    def update(self, time: float, seen: Sightings, row: int, is_alone: bool) -> None:
        """Beside another subject, a pose may hold their joints and colours, so it counts for much less."""
        elapsed, trust = time - self.time, 1.0 if is_alone else _TRUST_BESIDE
        self.age += elapsed
        if (both := seen.is_sure[row] & self.is_sure).any():
            velocity = np.median((seen.points[row] - self.points)[both], axis=0) / elapsed
            share = max(elapsed / self.age, trust * -np.expm1(-elapsed / _VELOCITY_SECONDS))
            self.velocity = self.velocity + share * (velocity - self.velocity)
        share = np.where(self.has_colour, trust * -np.expm1(-elapsed / _COLOUR_SECONDS), 1.0) * seen.has_colour[row]
        self.colours = self.colours + share[:, None] * (seen.colours[row] - self.colours)
        self.has_colour = self.has_colour | seen.has_colour[row]
        self.time, self.points, self.is_sure = time, seen.points[row], seen.is_sure[row]
        self.size = max(float(seen.sizes[row]), self.size * np.exp(-elapsed))  # a half-hidden subject has not shrunk


def _mean_of_best(errors: Float[np.ndarray, "n parts"], counts: Bool[np.ndarray, "n parts"]) -> Float[np.ndarray, " n"]:
    """The worst parts are left out, as those may be hidden or belong to someone else. With none to count, it is 0."""
    kept = np.ceil(_BEST_SHARE * counts.sum(axis=1))
    is_kept = np.arange(errors.shape[1]) < kept[:, None]
    return np.sort(np.where(counts, errors, np.inf), axis=1).sum(axis=1, where=is_kept) / kept.clip(1)
