import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.conv import convolve
from kbof_jax.models.upsampling import deconvolve, gaussian_blur
from tests.helpers import assert_trees_close

CASES = {
    "1x1 widening": ((1, 1, 4, 6), 1, 1),
    "1x1 narrowing": ((1, 1, 4, 2), 1, 1),
    "3x3 widening": ((3, 3, 4, 6), 1, 1),
    "3x3 narrowing": ((3, 3, 4, 2), 1, 1),
    "stride 2": ((3, 3, 4, 6), 2, 1),
    "depthwise": ((3, 3, 1, 4), 1, 2),
    "depthwise, wider than the map": ((3, 3, 1, 4), 1, 7),
    "depthwise, beyond the map": ((3, 3, 1, 4), 1, 18),
}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize(("case", "batch"), [*((case, 3) for case in CASES), *((case, 4) for case in list(CASES)[1:5])])
def test_the_tuned_path_equals_lax_in_value_and_gradient(case, batch, bfloat16, by_example):
    """An even batch is taken one example at a time."""
    shape, stride, dilation = CASES[case]

    def reference(x, kernel):
        padding = [(dilation * (shape[0] // 2),) * 2] * 2
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, layout, 4 // shape[2]
        )

    def value_and_gradients(function):
        def both(*arguments):
            y, pull_back = jax.vjp(function, *arguments)
            return y, *pull_back(normal(*y.shape))

        return jax.jit(both)(normal(batch, 8, 6, 4), normal(*shape))

    tuned = value_and_gradients(lambda x, k: convolve(x, k, Arithmetic(bfloat16, tuned_for_cpu=True), stride, dilation))
    for ours, truth in zip(tuned, value_and_gradients(reference), strict=True):
        assert_trees_close(ours, truth, 1e-2 if bfloat16 else 1e-5)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("side", [7, 8])
def test_stride_2_is_centred_on_even_pixels(tuned, side):
    x, centre_tap = normal(1, side, side, 1), np.pad(np.ones((1, 1, 1, 1), "f"), ((1, 1), (1, 1), (0, 0), (0, 0)))
    np.testing.assert_allclose(convolve(x, centre_tap, Arithmetic(tuned_for_cpu=tuned), stride=2), x[:, ::2, ::2])


def test_deconvolution_scatters_as_pytorch_does_with_the_edge_repeated():
    x, kernel = normal(2, 4, 3, 5), normal(3, 3, 5, 2)
    padded, scattered = np.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)), "edge"), np.zeros((2, 11, 9, 2))
    for row, column, i, j in np.ndindex(5, 4, 3, 3):
        scattered[:, 2 * row + i, 2 * column + j] += padded[:, row, column] @ kernel[2 - i, 2 - j]
    np.testing.assert_allclose(deconvolve(x, kernel, Arithmetic()), scattered[:, 1:9, 1:7], atol=1e-5)


def test_the_blur_is_a_gaussian_of_sigma_3():
    blurred = gaussian_blur(jnp.zeros((1, 3, 3, 2)).at[0, 1, 1, 0].set(1), Arithmetic(tuned_for_cpu=True))
    np.testing.assert_allclose(blurred[0, :2, :2, 0], [[0.1070, 0.1131], [0.1131, 0.1196]], atol=1e-4)
    assert not blurred[..., 1].any()
