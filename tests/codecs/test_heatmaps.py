import jax.numpy as jnp
import numpy as np

from kbof_jax.codecs.heatmaps import decode_heatmaps, encode_heatmaps, joint_weights, unflip_heatmaps
from tests.helpers import assert_pure

SIZE, SIGMA = (12, 10), 1.5


def gaussians(keypoints, weights):
    maps = np.zeros((*SIZE, len(keypoints)))
    for y, x, j in np.ndindex(maps.shape):
        maps[y, x, j] = weights[j] * np.exp(-((x - keypoints[j, 0]) ** 2 + (y - keypoints[j, 1]) ** 2) / (2 * SIGMA**2))
    return maps


def joints(random):
    return random.uniform(1, 8, (4, 2)).astype("f"), np.array([1, 0, 1, 1], "f")


def test_encoding_is_equation_6():
    assert_pure(lambda points, weights: encode_heatmaps(points, weights, SIZE, SIGMA), joints, gaussians)


def test_a_joint_counts_while_it_is_labelled_and_its_gaussian_touches_the_map():
    points = np.array([[3, 3], [3, 3], [-4.4, 3], [-4.6, 3], [13.4, 15.4], [13.6, 3], [3, 15.6]], "f")
    labelled = np.array([1, 0, 1, 1, 1, 1, 1], bool)
    assert_pure(
        lambda *given: joint_weights(*given, SIZE, SIGMA),
        lambda _: (points, labelled),
        lambda *_: np.array([1, 0, 1, 0, 1, 0, 0]),
    )


def test_an_unlabelled_joint_is_blank_whatever_its_coordinates():
    assert not encode_heatmaps(jnp.array([[jnp.nan, 1e30], [3, 3]]), jnp.zeros(2), SIZE, SIGMA).any()


def test_decoding_finds_each_centre_and_the_highest_cell():
    def maps(random):
        points = joints(random)[0]
        return 0.7 * gaussians(points, np.ones(4)).astype("f"), points

    assert_pure(
        lambda heatmaps, _: decode_heatmaps(heatmaps, SIGMA),
        maps,
        lambda heatmaps, points: (points, heatmaps.max(axis=(0, 1))),
        tolerance=0.05 / 8,
    )


def test_decoding_stays_finite_and_within_a_cell_on_useless_maps():
    noise = np.random.default_rng(0).normal(size=(*SIZE, 50))
    maps = np.dstack([noise, np.zeros(SIZE), np.ones(SIZE), -np.ones(SIZE)]).astype("f")
    highest = np.column_stack(np.unravel_index(maps.reshape(-1, 53).argmax(axis=0), SIZE))[:, ::-1]
    assert np.abs(decode_heatmaps(jnp.asarray(maps), SIGMA)[0] - highest).max() <= 1


def test_unflipping_gives_the_maps_of_the_unflipped_pose():
    mirror = (0, 2, 1, 3)

    def mirrored_maps(random):
        points = joints(random)[0]
        return gaussians((points * [-1, 1] + [SIZE[1] - 1, 0])[list(mirror)], np.ones(4)).astype("f"), points

    assert_pure(lambda maps, _: unflip_heatmaps(maps, mirror), mirrored_maps, lambda _, p: gaussians(p, np.ones(4)))
