"""Giving each pose the identity of the subject that it continues."""

from dataclasses import replace
from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment

from kbof_jax.core.crop import Boxes, box_overlaps
from kbof_jax.core.poses import DRAWN_JOINT, Poses
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.media.images import Pixels
from kbof_jax.tracking.tracks import LONGEST_GUESS_SECONDS, Sightings, Track, sight

_MEMORY_SECONDS = 2.0
_LEEWAY, _LEEWAY_A_SECOND = 0.7, 1.0  # how far from its expected place a subject may be, in its sizes
_UNKNOWN_SPEED = 3.0  # sizes a second, for a subject that has been seen only once
_MOST_UNLIKE, _MOST_UNLIKE_BESIDE = 0.25, 0.3  # alone, and beside another subject
_COST_OF_YOUTH, _YOUNG_SECONDS = 0.4, 0.5
_JOINTS_TO_GO_ON, _JOINTS_TO_BEGIN = 3, 4
_BESIDE, _INSIDE = 0.15, 0.5  # shares of a box that another covers
_WHOLE = 0.7  # of the joints


class Tracker:
    """Matches poses to tracks by where each should be by now, and by the colours along its limbs."""

    def __init__(self, skeleton: Skeleton, smooth: bool = True) -> None:
        self._skeleton, self._smooth = skeleton, smooth
        self._tracks: list[Track] = []
        self._numbers, self._last_time = count(1), -np.inf
        self.misses_someone = False  # who should still be in the picture

    def update(self, time: float, pixels: Pixels, poses: Poses) -> Poses:
        """The poses in their order, smoothed, with `track_ids`: 0 for one that is too unsure. Time must advance."""
        joints = len(self._skeleton.joints)
        self._tracks = [t for t in self._tracks if time - t.time <= _MEMORY_SECONDS or t.time == self._last_time]
        seen = sight(poses, pixels, self._skeleton)
        covered = box_overlaps(poses.boxes, poses.boxes) * (1 - np.eye(len(poses)))
        is_alone = covered.max(axis=1, initial=0) < _BESIDE
        tracks = self._match(time, seen, is_alone)
        for row, track in tracks.items():
            track.update(time, seen, row, is_alone[row])

        # A part of a subject that lies inside another is more likely a stray piece than a newcomer.
        drawn = (poses.keypoint_scores > DRAWN_JOINT).sum(axis=1)
        is_stray = ((covered > _INSIDE) & (drawn > drawn[:, None])).any(axis=1) & (drawn < _WHOLE * joints)
        for row in np.flatnonzero((drawn >= self._skeleton.enough(_JOINTS_TO_BEGIN)) & ~is_stray).tolist():
            if row not in tracks:
                tracks[row] = Track(next(self._numbers), time, seen, row)
                self._tracks.append(tracks[row])

        self.misses_someone = any(track.time < time and track.should_be_in(pixels, time) for track in self._tracks)
        self._last_time, points, numbers = time, poses.keypoints.copy(), np.zeros(len(poses), int)
        for row, track in tracks.items():
            numbers[row] = track.number
            if self._smooth:
                points[row] = track.filter.smooth(time, seen.points[row], seen.is_sure[row], track.size)
        return replace(poses, keypoints=points, track_ids=numbers)

    def expected_boxes(self, time: float, margin: float) -> tuple[np.ndarray, Boxes]:
        """The numbers of the last frame's subjects, and boxes round where their sure joints should be by now."""
        tracks, boxes = [track for track in self._tracks if track.time == self._last_time], []
        for track in tracks:
            points, spare = track.expected(time)[track.is_sure], margin * track.size
            boxes.append([*(points.min(axis=0) - spare), *(np.ptp(points, axis=0) + 2 * spare)])
        return np.array([track.number for track in tracks], int), np.reshape(boxes, (-1, 4))

    def _match(self, time: float, seen: Sightings, is_alone: np.ndarray) -> dict[int, Track]:
        """The cheapest assignment of poses to tracks. A pair that costs 1 or more stays apart."""
        costs = np.ones((len(self._tracks), len(seen.points)))
        for own, track in zip(costs, self._tracks, strict=True):
            away, unlike = track.distances(time, seen)
            unseen = min(time - track.time, LONGEST_GUESS_SECONDS)
            leeway = _LEEWAY + (_LEEWAY_A_SECOND if track.age else _UNKNOWN_SPEED) * unseen
            misfit = np.hypot(away / leeway, unlike / np.where(is_alone, _MOST_UNLIKE, _MOST_UNLIKE_BESIDE))
            # Of two that fit, a subject that has been seen for a while goes before a mere glimpse.
            doubt = _COST_OF_YOUTH * max(0, 1 - track.age / _YOUNG_SECONDS)
            own[:] = np.minimum(doubt + (1 - doubt) * misfit, 1)
        costs[:, seen.is_sure.sum(axis=1) < self._skeleton.enough(_JOINTS_TO_GO_ON)] = 1
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        return {int(row): self._tracks[index] for index, row in pairs if costs[index, row] < 1}
