"""When the detector runs. People are coloured blocks, which stand-ins for both networks find."""

from types import SimpleNamespace

import cv2
import numpy as np

from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import COCO
from kbof_jax.inference.following import Follower
from kbof_jax.inference.top_down import TopDown
from kbof_jax.tracking.tracker import Tracker
from kbof_jax.weights.model_info import load_info
from tests.helpers import STORED

JOINTS = np.linspace(0.1, 0.9, 17)[:, None]


def blocks(pixels):
    return cv2.connectedComponentsWithStats((pixels[..., 0] > 200).astype(np.uint8))[2][1:, :4].astype(float)


class BlockPoses(TopDown):
    def __init__(self, imagines):
        self.info, self.imagines = load_info(STORED / "run_v1"), imagines

    def predict(self, pixels, boxes, box_scores, flip_test):
        keypoints, scores = boxes[:, None, :2] + JOINTS * boxes[:, None, 2:], np.full((len(boxes), 17), self.imagines)
        for row, box in enumerate(boxes):
            for block in blocks(pixels):
                if abs(block[0] + block[2] / 2 - box[0] - box[2] / 2) < 25:
                    keypoints[row], scores[row] = block[:2] + JOINTS * block[2:], 0.9
        return Poses(keypoints, scores, scores.mean(axis=1), boxes)


def follow(places_at, seconds, imagines=0.05, blind=lambda time: False):
    """Each frame's identities, and the times of the detections."""
    detections, numbers = [], []

    def find_people(pixels):
        detections.append(time)
        boxes = blocks(pixels)[: 0 if blind(time) else None]
        return boxes, np.ones(len(boxes))

    follower = Follower(BlockPoses(imagines), SimpleNamespace(find_people=find_people), Tracker(COCO), False)
    for time in np.arange(10 * seconds) / 10:
        pixels = np.random.default_rng(len(numbers)).integers(80, 110, (180, 640, 3), np.uint8)
        for x in places_at(time):
            pixels[40:140, max(0, int(x)) : max(0, int(x) + 40)] = (250, 30, 30)
        numbers.append(sorted(number for number in follower.follow(time, pixels).track_ids.tolist() if number))
    return numbers, detections


def test_a_walker_and_an_empty_room_need_the_detector_only_now_and_then():
    assert follow(lambda time: [20 + 60 * time], 8) == ([[1]] * 80, [0, 3, 6])
    assert follow(lambda time: [], 8) == ([[]] * 80, [0, 3, 6])


def test_a_newcomer_is_noticed_at_once():
    numbers, _ = follow(lambda time: [100, 400][: 1 + (time >= 1.2)], 2)
    assert numbers == [[1]] * 12 + [[1, 2]] * 8


def test_someone_who_walks_out_or_vanishes_leaves_no_ghost():
    assert not any(follow(lambda time: [500 + 100 * time], 3)[0][15:])
    assert follow(lambda time: [100] * int(time < 1), 2)[0] == [[1]] * 10 + [[]] * 10


def test_a_ghost_that_the_pose_model_believes_in_is_removed_by_the_detector():
    assert not any(follow(lambda time: [100] * int(time < 1), 5, imagines=0.5)[0][10:])
    assert not any(follow(lambda time: [100] * int(time < 1), 5, imagines=0.9)[0][34:])


def test_one_miss_of_the_detector_is_forgiven_and_a_hidden_person_comes_back():
    assert follow(lambda time: [100], 7, blind=lambda time: time == 3)[0] == [[1]] * 70
    numbers, _ = follow(lambda time: [] if 1 <= time < 2 else [100], 3)
    assert not any(numbers[10:20]) and numbers[23:] == [[1]] * 7
