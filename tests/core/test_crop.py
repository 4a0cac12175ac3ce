import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.codecs.heatmaps import decode_heatmaps, encode_heatmaps
from kbof_jax.core.crop import (
    align_windows,
    box_windows,
    clip_boxes,
    grid_to_image,
    to_grid,
    to_image,
    vary_windows,
    window_areas,
)
from kbof_jax.media.crops import warp


def random_windows(random, count):
    boxes = np.column_stack([random.uniform(80, 120, (count, 2)), random.uniform(60, 120, (count, 2))])
    upright = box_windows(boxes, (256, 192))
    return vary_windows(
        upright, random.uniform(0.7, 1.3, count), random.uniform(-3, 3, count), random.random(count) < 0.5
    )


def test_a_box_grows_to_the_aspect_ratio_and_is_padded():
    windows = box_windows(np.array([[10.0, 20, 30, 80], [0, 0, 90, 40]]), (256, 192))
    np.testing.assert_allclose(windows, [[[75, 0, 25], [0, 100, 60]], [[112.5, 0, 45], [0, 150, 20]]])
    np.testing.assert_allclose(window_areas(windows), [7500, 16875])


def test_clipping_loses_one_pixel():
    clipped = clip_boxes(np.array([[10.0, 10, 20, 30], [90, 40, 50, 50]]), np.array([[100.0, 60]] * 2))
    np.testing.assert_allclose(clipped, [[10, 10, 19, 29], [90, 40, 9, 19]])


def test_a_cell_lies_in_the_middle_of_its_crop_pixels():
    windows = random_windows(np.random.default_rng(0), 5)
    cells = np.tile([[[0.0, 0], [47, 63], [5, 9]]], (5, 1, 1))
    in_crop = to_grid(to_image(cells, windows, (64, 48)), windows, (256, 192))
    np.testing.assert_allclose(in_crop, 4 * cells + 1.5, atol=1e-9)


def test_a_mirrored_window_reverses_the_grid():
    upright = box_windows(np.array([[10.0, 20, 30, 80]]), (256, 192))
    mirrored = vary_windows(upright, np.ones(1), np.zeros(1), np.array([True]))
    point = np.array([[[17.0, 33]]])
    (x, y), flipped = to_grid(point, upright, (64, 48))[0, 0], to_grid(point, mirrored, (64, 48))[0, 0]
    np.testing.assert_allclose(flipped, [47 - x, y])


@pytest.mark.parametrize("sigma", [1.5, 2.0, 3.0])
def test_joints_survive_encoding_and_decoding_in_turned_and_mirrored_windows(sigma):
    random = np.random.default_rng(1)
    windows = random_windows(random, 20)
    joints = to_image(random.uniform(0, [47, 63], (20, 17, 2)), windows, (64, 48))  # right up to the border
    cells = jnp.asarray(to_grid(joints, windows, (64, 48)), jnp.float32)
    decoded, _ = decode_heatmaps(encode_heatmaps(cells, jnp.ones((20, 17)), (64, 48), sigma), sigma)
    errors = np.linalg.norm(to_image(np.asarray(decoded), windows, (64, 48)) - joints, axis=-1)
    assert (errors / np.sqrt(window_areas(windows) / (64 * 48))[:, None]).max() < 0.05


def test_pixels_move_as_points_do():
    y, x = np.mgrid[:300, :300]
    spot = np.array([141.3, 152.6])
    image = np.repeat(255 * np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / 18)[..., None], 3, 2).astype(np.uint8)
    windows = random_windows(np.random.default_rng(2), 8)
    expected = to_grid(np.tile(spot, (8, 1, 1)), windows, (256, 192))[:, 0]
    for matrix, point in zip(grid_to_image(windows, (256, 192)), expected, strict=True):
        crop = warp(image, matrix, (256, 192))[..., 0]
        centre = [np.average(axis, weights=crop) for axis in np.mgrid[:256, :192][::-1]]
        np.testing.assert_allclose(centre, point, atol=0.1)


@pytest.mark.parametrize(
    ("convention", "formula"), [("udp", lambda u, n: u / (n - 1)), ("classic", lambda u, n: u / n)]
)
def test_imported_conventions_follow_their_formulas(convention, formula):
    windows, cells = box_windows(np.array([[10.0, 20, 60, 80]]), (256, 192)), np.array([[[0, 0], [47, 63], [3.3, 9.1]]])
    expected = (40, 60) + (formula(cells, np.array([48, 64])) - 0.5) * (75, 100)
    np.testing.assert_allclose(to_image(cells, align_windows(windows, (64, 48), convention), (64, 48)), expected)
