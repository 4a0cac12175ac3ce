import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.codecs.fields import encode_fields, limb_scores, line_integral, unflip_fields
from kbof_jax.codecs.heatmaps import encode_heatmaps, highest_cells
from kbof_jax.codecs.peak_choice import choose_peaks
from kbof_jax.core.skeleton import COCO
from tests.helpers import assert_pure

SIZE, HALF_WIDTH = (14, 12), 1.5


def bands(keypoints, weights, limbs=COCO.limbs):
    fields, counted = np.zeros((*SIZE, len(limbs), 4)), np.zeros((len(limbs), 4))
    for c, (a, b) in enumerate(limbs):
        length = np.linalg.norm(keypoints[b] - keypoints[a])
        if weights[a] and weights[b] and length >= 0.5:
            counted[c], v = 1, (keypoints[b] - keypoints[a]) / length
            for y, x in np.ndindex(SIZE):
                p = np.array([x, y]) - keypoints[a]
                if -1 <= v @ p <= length + 1 and abs(np.array([-v[1], v[0]]) @ p) <= HALF_WIDTH:
                    fields[y, x, c] = [*v, *-v]
    return fields.reshape(*SIZE, -1), counted.ravel()


def pose(random):
    keypoints = random.uniform(1, 10, (17, 2)).astype("f")
    keypoints[7] = keypoints[5] + 0.1  # a limb too short to have a direction
    return keypoints, (random.random(17) < 0.8).astype("f")


def encode(keypoints, weights, directions=2):
    return encode_fields(jnp.asarray(keypoints), jnp.asarray(weights), COCO.limbs, SIZE, HALF_WIDTH, directions)


def test_encoding_is_equations_7_to_10():
    assert_pure(encode, pose, bands)


def test_the_one_way_field_is_the_forward_half():
    given = pose(np.random.default_rng(0))
    np.testing.assert_allclose(
        encode(*given, directions=1)[0].reshape(*SIZE, 19, 2),
        bands(*given)[0].reshape(*SIZE, 19, 4)[..., :2],
        atol=1e-6,
    )


def test_unlabelled_and_coinciding_joints_give_blank_finite_fields():
    keypoints, weights = np.full((17, 2), 4, "f"), np.ones(17, "f")
    keypoints[:5], weights[:5] = np.nan, 0
    fields, channel_weights = encode(keypoints, weights)
    assert not fields.any() and not channel_weights.any()


@pytest.mark.parametrize("directions", [1, 2])
def test_unflipping_gives_the_fields_of_the_unflipped_pose(directions):
    def keep(fields):
        return fields.reshape(*SIZE, 19, 4)[..., : 2 * directions].reshape(*SIZE, -1).astype("f")

    def mirrored_fields(random):
        keypoints, weights = pose(random)
        swap = list(COCO.mirror_joints)
        return keep(bands((keypoints * [-1, 1] + [SIZE[1] - 1, 0])[swap], weights[swap])[0]), keypoints, weights

    assert_pure(
        lambda fields, *_: unflip_fields(fields, COCO.mirror_limbs),
        mirrored_fields,
        lambda _, *given: keep(bands(*given)[0]),
    )


def test_the_line_integral_is_equations_11_and_12():
    def formula(field, start, end):
        total = 0
        for u in np.linspace(0, 1, 10):
            x, y = (1 - u) * start + u * end
            near = np.maximum(0, 1 - abs(np.arange(SIZE[0]) - y))[:, None] * np.maximum(
                0, 1 - abs(np.arange(SIZE[1]) - x)
            )
            forward, backward = np.tensordot(near, field, 2)
            total += (forward - backward) / 2 @ (end - start) / np.linalg.norm(end - start)
        return total / 10

    def arguments(random):
        return random.normal(size=(*SIZE, 2, 2)).astype("f"), *random.uniform(0, 11, (2, 2)).astype("f")

    assert_pure(line_integral, arguments, formula, tolerance=1e-4)


@pytest.mark.parametrize("directions", [1, 2])
def test_a_perfect_limb_scores_1_and_a_reversed_one_minus_1(directions):
    ends, limb = jnp.array([[2.0, 3], [9, 11]]), ((0, 1),)
    fields, _ = encode_fields(ends, jnp.ones(2), limb, SIZE, 2.0, directions)
    assert limb_scores(fields, ends, limb)[0] == pytest.approx(1)
    assert limb_scores(fields, ends[::-1], limb)[0] == pytest.approx(-1)
    assert limb_scores(fields, jnp.full((2, 2), 5.0), limb)[0] == 0


def test_the_fields_choose_the_wrist_that_the_forearm_leads_to():
    random = np.random.default_rng(0)
    keypoints, weights = jnp.asarray(random.integers(3, 20, (17, 2)), jnp.float32), jnp.ones(17)
    fields, _ = encode_fields(keypoints, weights, COCO.limbs, (32, 32), 1.5)
    heatmaps = 0.6 * encode_heatmaps(keypoints, weights, (32, 32), 1.5)
    wrist = COCO.joints.index("left_wrist")
    heatmaps = heatmaps.at[29, 29, wrist].set(0.7)  # a stranger's, and higher
    assert highest_cells(heatmaps)[0][wrist].tolist() == [29, 29]
    cells, heights = jax.jit(choose_peaks, static_argnums=2)(heatmaps, fields, COCO.limbs)
    np.testing.assert_array_equal(cells, keypoints)
    np.testing.assert_allclose(heights, 0.6)
