import jax
import jax.numpy as jnp
import numpy as np

from kbof_jax.codecs.crowd_maps import crowd_fields, crowd_heatmaps, known_cells
from tests.helpers import assert_pure

SIZE, SIGMA, LIMBS = (7, 9), 1.5, ((0, 1), (1, 2))


def crowd(random):
    weights = (random.random((2, 4, 3)) < 0.8).astype("f")
    weights[:, 1] = weights[:, 3] = 0  # padding, and a gap before the last person
    return random.uniform(0, 8, (2, 4, 3, 2)).astype("f"), weights


def test_a_heatmap_is_the_maximum_over_people():
    def formula(keypoints, weights):
        maps = np.zeros((2, *SIZE, 3))
        for (n, person, joint), (y, x) in ((a, b) for a in np.argwhere(weights) for b in np.ndindex(SIZE)):
            height = np.exp(-np.sum((keypoints[n, person, joint] - (x, y)) ** 2) / (2 * SIGMA**2))
            maps[n, y, x, joint] = max(maps[n, y, x, joint], height)
        return maps

    assert_pure(lambda *given: crowd_heatmaps(*given, SIZE, SIGMA), crowd, formula)


def test_a_field_is_the_mean_over_the_people_who_cover_the_cell():
    def formula(keypoints, weights):
        maps = np.zeros((2, *SIZE, 2, 4))
        for n, y, x, limb in np.ndindex(maps.shape[:-1]):
            vectors = []
            for start, end in keypoints[n, weights[n][:, LIMBS[limb]].all(axis=1)][:, LIMBS[limb]]:
                length, offset = np.linalg.norm(end - start), (x, y) - start
                vx, vy = (end - start) / length
                if length >= 0.5 and -1 <= offset @ (vx, vy) <= length + 1 and abs(offset @ (-vy, vx)) <= SIGMA:
                    vectors.append([vx, vy, -vx, -vy])
            maps[n, y, x, limb] = np.mean(vectors, axis=0) if vectors else 0
        return maps.reshape(2, *SIZE, 8)

    assert_pure(lambda *given: crowd_fields(*given, LIMBS, SIZE, SIGMA), crowd, formula)


def test_memory_does_not_grow_with_the_crowd():
    def scratch(people):
        given = jnp.zeros((1, people, 3, 2)), jnp.zeros((1, people, 3))
        compiled = jax.jit(lambda *given: crowd_fields(*given, LIMBS, (64, 64), SIGMA)).lower(*given).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(100) < 1.1 * scratch(2)


def test_padding_and_unlabelled_people_are_masked_except_round_labelled_joints():
    heatmaps = jnp.zeros((1, 4, 10, 2)).at[0, 1, 6, 1].set(0.5)
    to_picture = jnp.array([[[1 / 8, 0, -0.5 / 8], [0, 1 / 4, 0.5 / 4]]])  # columns 1 to 8 show it
    known = known_cells(heatmaps, to_picture, jnp.array([[[0.5, 0, 1, 0.5], [0, 0, 0, 0]]]))
    assert ["".join(".#"[cell] for cell in row) for row in known[0].tolist()] == [
        ".####.....",
        ".####.#...",
        ".########.",
        ".########.",
    ]
