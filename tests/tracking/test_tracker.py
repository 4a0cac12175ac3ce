import numpy as np
import pytest

from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.figures import random_pose, sized_figure
from kbof_jax.tracking.one_euro import OneEuro
from kbof_jax.tracking.tracker import Tracker

SHAPE = np.array([sized_figure(*random_pose(np.random.default_rng(0)), 100).points[name] for name in COCO.joints])
RED, BLUE = (200, 40, 40), (40, 40, 200)


def step(tracker, time, *people, score=0.9):
    """The identities of people who all have one shape, each given as a place and a colour."""
    pixels = np.full((120, 700, 3), 128, np.uint8)
    for x, colour in people:
        pixels[:, int(x) : int(x) + 100] = colour
    keypoints = np.reshape([SHAPE + np.array([x, 10]) for x, _ in people], (-1, 17, 2))
    boxes = np.concatenate([keypoints.min(axis=1), np.ptp(keypoints, axis=1)], axis=1)
    poses = Poses(keypoints, np.full((len(people), 17), score), np.ones(len(people)), boxes)
    return tracker.update(time, pixels, poses).track_ids.tolist()


@pytest.mark.parametrize("rate", [5, 30])
def test_twins_who_cross_keep_their_identities_by_their_motion(rate):
    tracker = Tracker(COCO)
    for time in np.arange(0, 4, 1 / rate):
        front, back = 50 + 110 * time, 500 - 110 * time
        if abs(front - back) < 60:
            assert step(tracker, time, (front, RED)) == [1]
        else:
            assert step(tracker, time, (front, RED), (back, RED)) == [1, 2]


def test_people_who_meet_and_turn_back_keep_their_identities_by_their_colours():
    tracker = Tracker(COCO)
    for time in np.arange(0, 3, 0.1):
        apart = 20 + 100 * abs(time - 1.5)
        people = [(280 - apart, RED), (280 + apart, BLUE)] if abs(time - 1.5) > 0.45 else []
        assert step(tracker, time, *people) == [1, 2][: len(people)]


def test_one_leaves_another_enters_and_the_others_keep_their_identities():
    tracker = Tracker(COCO)
    assert step(tracker, 0.0, (0, RED), (250, RED), (500, RED)) == [1, 2, 3]
    assert step(tracker, 0.1, (500, RED), (250, RED)) == [3, 2]
    assert step(tracker, 0.2, (0, BLUE), (500, RED), (250, RED)) == [4, 3, 2]


def test_memory_counts_in_seconds_and_a_number_is_never_given_again():
    tracker = Tracker(COCO)
    seen = {0: True, 0.1: False, 1.9: True, 2: False, 4.5: True, 60: True}
    numbers = [step(tracker, time, *[(100, RED)] * is_seen) for time, is_seen in seen.items()]
    assert numbers == [[1], [], [1], [], [2], [2]]  # the last is a time-lapse's next frame


def test_a_pause_in_the_video_does_not_carry_a_walker_away():
    tracker = Tracker(COCO)
    assert [step(tracker, time, (100 + 6 * at, RED)) for at, time in enumerate([0, 0.1, 0.2, 9, 9.1])] == [[1]] * 5


def test_an_unsure_pose_continues_a_track_but_begins_none():
    tracker = Tracker(COCO)
    scores = (0.25, 0.9, 0.25, 0.1)
    assert [step(tracker, at / 10, (100, RED), score=score) for at, score in enumerate(scores)] == [[0], [1], [1], [0]]


def smoothed(times, points, size=100.0):
    one_euro = OneEuro(1)
    return np.array([one_euro.smooth(*pair, np.ones(1, bool), size) for pair in zip(times, points, strict=True)])


def test_the_filter_is_the_published_one_at_uneven_times():
    random = np.random.default_rng(0)
    times, points = random.uniform(0.01, 0.2, 30).cumsum(), random.normal(0, 10, (30, 1, 2))
    expected, velocity = [points[0]], 0
    for elapsed, point in zip(np.diff(times), points[1:], strict=True):
        alpha = elapsed / (elapsed + 1 / (2 * np.pi * 1.0))
        velocity = alpha * (point - expected[-1]) / elapsed + (1 - alpha) * velocity
        alpha = elapsed / (elapsed + 1 / (2 * np.pi * (0.5 + 10 * np.linalg.norm(velocity) / 100)))
        expected.append(alpha * point + (1 - alpha) * expected[-1])
    np.testing.assert_allclose(smoothed(times, points), expected)
    np.testing.assert_allclose(smoothed(times, 7 * points, size=700), 7 * np.array(expected))


@pytest.mark.parametrize("rate", [10, 30, 60])
def test_jitter_is_halved_and_fast_motion_lags_little(rate):
    times, noise = np.arange(300) / rate, np.random.default_rng(0).normal(0, 0.5, (300, 1, 2))
    assert smoothed(times, noise)[20:].std() < 0.5 * noise.std()
    running = times[:, None, None] * np.array([200, 0])
    assert 0 < (running - smoothed(times, running))[-1, 0, 0] / 200 < 0.01


def test_a_wild_guess_drags_nothing_after_it():
    one_euro = OneEuro(1)
    seen = enumerate([(5, True), (90, False), (6, True)])
    first, wild, after = (one_euro.smooth(at / 30, np.full((1, 2), x), np.array([sure]), 100) for at, (x, sure) in seen)
    assert first[0, 0] == 5 < wild[0, 0] < 90 and after[0, 0] == 6
