import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.codecs.candidates import find_peaks, pair_scores
from kbof_jax.codecs.crowd_maps import crowd_fields, crowd_heatmaps
from kbof_jax.codecs.fields import link_scores
from kbof_jax.codecs.grouping import group_people, match_pairs
from kbof_jax.core.skeleton import COCO, Skeleton
from kbof_jax.datasets.figures import random_pose, sized_figure
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from scripts.grouping_ceiling import ceilings

SIZE = (100, 120)


@jax.jit
def candidates(keypoints, labelled):
    given = keypoints[None], labelled[None].astype(float)
    peaks, heights = find_peaks(crowd_heatmaps(*given, SIZE, 1.5)[0], 32)
    return peaks, heights, pair_scores(crowd_fields(*given, COCO.limbs, SIZE, 1.5)[0], peaks, COCO.limbs)


def crowd(seed):
    """Thirty figures on a grid."""
    random = np.random.default_rng(seed)
    figures = [sized_figure(*random_pose(random), 17).moved(20 * np.array(at) + 1) for at in np.ndindex(6, 5)]
    return np.array([[figure.points[name] for name in COCO.joints] for figure in figures], "f")


def group(keypoints, labelled, **options):
    return group_people(*jax.device_get(candidates(keypoints, labelled)), COCO, **options)


@pytest.mark.parametrize("seed", range(3))
def test_perfect_maps_give_back_thirty_people(seed):
    truth = crowd(seed)
    poses = group(truth, np.ones((30, 17), bool))
    errors = np.linalg.norm(poses.keypoints[:, None] - truth, axis=-1).max(axis=-1)
    assert len(poses) == 30 and errors.min(axis=0).max() < 0.1
    assert poses.scores.min() > 0.85 and (np.diff(poses.scores) <= 0).all()


def test_a_person_parted_by_unlabelled_hips_is_merged_and_missing_joints_score_0():
    truth, labelled = crowd(0), np.zeros((30, 17), bool)
    labelled[[0, 29]] = ["hip" not in name for name in COCO.joints]
    apart, merged = group(truth, labelled, merge_pieces=False), group(truth, labelled)
    assert (apart.keypoint_scores > 0).sum(axis=1).tolist() == [11, 11]
    np.testing.assert_array_equal(merged.keypoint_scores > 0, labelled[[0, 29]])
    assert (merged.boxes[:, 2:] < 18).all() and not merged.limb_scores[:, COCO.limbs.index((11, 12))].any()


def test_pieces_of_people_far_apart_stay_apart():
    labelled = np.zeros((30, 17), bool)
    labelled[0, :11] = labelled[29, 11:] = True
    assert (group(crowd(0), labelled).keypoint_scores > 0).sum(axis=1).tolist() == [11, 6]


def test_blank_maps_hold_nobody():
    poses = group(crowd(0), np.zeros((30, 17), bool))
    assert (poses.keypoints.shape, poses.boxes.shape, poses.limb_scores.shape) == ((0, 17, 2), (0, 4), (0, 19))


def test_a_joint_midway_between_cells_gives_one_peak():
    maps = crowd_heatmaps(jnp.array([[[[4.5, 3.5]]]]), jnp.ones((1, 1, 1)), (8, 10), 1.5)[0]
    peaks, heights = find_peaks(maps, 3)
    assert (heights[:, 0] > 0.1).tolist() == [True, False, False]
    np.testing.assert_allclose(peaks[0, 0], [4.5, 3.5], atol=0.01)


@pytest.mark.parametrize("directions", [1, 2])
def test_a_pair_scores_its_line_integral_and_is_rejected_off_the_field(directions):
    fields = crowd_fields(jnp.array([[[[3.0, 4], [15, 9]]]]), jnp.ones((1, 1, 2)), ((0, 1),), (20, 20), 2.0, directions)
    peaks = jnp.array([[[3.0, 4], [15, 9]], [[15, 9], [3, 4]], [[3, 5], [15, 16]]])
    scores = np.asarray(pair_scores(fields[0], peaks, ((0, 1),))[0])
    for start in (0, 2):
        assert scores[start, 0] == pytest.approx(
            link_scores(fields[0], peaks[start, :1], peaks[0, 1:]).item(), abs=0.02
        )
    assert scores[0, 0] == pytest.approx(1) and scores[1, 1] == scores[0, 2] == 0


def test_matching_takes_pairs_by_falling_score():
    for seed in range(30):
        random = np.random.default_rng(seed)
        scores = random.integers(-3, 9, (3, 6, 6)).clip(0) / 8  # with ties
        expected, used = [], set()
        for limb, start, end in sorted(np.argwhere(scores).tolist(), key=lambda at: -scores[*at]):
            if not used & (ends := {(limb, "start", start), (limb, "end", end)}):
                expected.append((limb, start, end))
                used |= ends
        assert list(zip(*match_pairs(scores), strict=True)) == expected


def test_each_peak_of_a_lone_joint_is_a_subject():
    peaks, heights = np.arange(6.0).reshape(3, 1, 2), np.array([[0.9], [0.6], [0.15]])
    poses = group_people(peaks, heights, np.zeros((0, 3, 3)), Skeleton(("tip",), (), (0.05,)))
    assert poses.keypoints.tolist() == [[[0, 1]], [[2, 3]]] and poses.limb_scores is None


def test_the_ceiling_on_real_people(coco_small):
    dataset = open_for_evaluation(Source(coco_small))
    scores = ceilings(dataset, dataset.skeleton)
    assert 0.78 <= scores[False]["AP"] < scores[True]["AP"] - 0.04
