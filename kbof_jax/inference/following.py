"""Top-down prediction in a video. Boxes come from the last poses, and the detector runs only when it is needed."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from kbof_jax.core.crop import Boxes, box_ious, clip_boxes
from kbof_jax.core.poses import Poses
from kbof_jax.inference.detector import Detector
from kbof_jax.inference.top_down import TopDown
from kbof_jax.media.images import Pixels
from kbof_jax.tracking.changes import Changes
from kbof_jax.tracking.tracker import Tracker

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 3.0  # seconds between detections
_MARGIN = 0.07  # from the joints' bounds to the person's, in their size
_SAME_PERSON, _SAME_BOX = 0.3, 0.6  # intersection over union
_DOUBT = 0.7  # of a person's sureness
_FORGIVEN_MISSES = 1


class _Evidence(NamedTuple):
    """That someone is a person: from when the detector last saw them, and how often it has missed them since."""

    box_score: float
    sureness: float  # their joints' mean score
    misses: int = 0


class Follower:
    def __init__(self, top_down: TopDown, detector: Detector, tracker: Tracker, flip_test: bool) -> None:
        self._top_down, self._detector, self._tracker, self._flip_test = top_down, detector, tracker, flip_test
        self._evidence: dict[int, _Evidence] = {}  # by track
        self._changes: Changes | None = None
        self._detected_at, self._in_doubt = -math.inf, False

    def follow(self, time: float, pixels: Pixels) -> Poses:
        """The next frame's poses, as `Tracker.update` gives them."""
        numbers, boxes = self._tracker.expected_boxes(time, _MARGIN)
        boxes = clip_boxes(boxes, np.array([pixels.shape[1::-1]], float))
        in_view = boxes[:, 2:].min(axis=1) > 1
        evidence = [self._evidence[number] for number in numbers[in_view]]
        poses = self._predict(pixels, boxes[in_view], np.array([own.box_score for own in evidence]))
        is_doubtful = poses.keypoint_scores.mean(axis=1) < _DOUBT * np.array([own.sureness for own in evidence])
        self._in_doubt |= bool(is_doubtful.any())

        if self._needs_detector(time, pixels, poses.boxes):
            poses, evidence = self._check(pixels, poses, evidence, is_doubtful)
            self._changes, self._detected_at = Changes(pixels), time
            self._in_doubt = any(own.misses for own in evidence)
        kept = self._top_down.distinct(poses)
        poses = self._tracker.update(time, pixels, poses[kept])
        assert poses.track_ids is not None
        self._evidence = {number: evidence[row] for number, row in zip(poses.track_ids.tolist(), kept, strict=True)}
        self._in_doubt |= self._tracker.misses_someone
        return poses

    def _needs_detector(self, time: float, pixels: Pixels, boxes: Boxes) -> bool:
        if self._changes is None:
            return True
        self._changes.explain(boxes)
        pause = time - self._detected_at
        return pause >= _SHORTEST_PAUSE and (
            pause >= _LONGEST_PAUSE or self._in_doubt or self._changes.are_unexplained(pixels)
        )

    def _check(
        self, pixels: Pixels, poses: Poses, evidence: list[_Evidence], is_doubtful: np.ndarray
    ) -> tuple[Poses, list[_Evidence]]:
        """Add the newcomers, replace boxes that have drifted, and drop the people who are gone."""
        boxes, scores = self._detector.find_people(pixels)
        ious = box_ious(poses.boxes, boxes)
        matches = dict(zip(*linear_sum_assignment(ious, maximize=True), strict=True))
        kept, is_new = {}, np.ones(len(boxes), bool)
        for person, old in enumerate(evidence):
            iou = ious[person, matches[person]] if person in matches else 0
            if iou >= _SAME_BOX:
                kept[person] = _Evidence(scores[matches[person]], poses.keypoint_scores[person].mean())
                is_new[matches[person]] = False
            elif iou < _SAME_PERSON and not is_doubtful[person] and old.misses < _FORGIVEN_MISSES:
                kept[person] = old._replace(misses=old.misses + 1)
        new = self._predict(pixels, boxes[is_new], scores[is_new])
        of_new = map(_Evidence, scores[is_new], new.keypoint_scores.mean(axis=1), strict=True)
        return Poses.joined([poses[list(kept)], new]), [*kept.values(), *of_new]

    def _predict(self, pixels: Pixels, boxes: Boxes, scores: np.ndarray) -> Poses:
        return self._top_down.predict(pixels, boxes, scores, self._flip_test)
