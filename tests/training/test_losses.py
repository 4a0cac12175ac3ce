import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.codecs.heatmaps import encode_heatmaps
from kbof_jax.training import losses
from tests.helpers import assert_pure

SIGMA = 2.0


def maps_and_weights(random, count=2):
    return *random.normal(size=(count, 3, 5, 4, 6)).astype("f"), (random.random((3, 6)) < 0.7).astype("f")


def scalars(random):
    return tuple(random.uniform(0.1, 0.9, 3).astype("f"))


def d(a, b, weights):
    total = sum(weights[n, k] * (a[n, y, x, k] - b[n, y, x, k]) ** 2 for n, y, x, k in np.ndindex(a.shape))
    return total / (a.shape[0] * a.shape[3] * np.pi * SIGMA**2)


def test_distance():
    assert_pure(lambda *given: losses.distance(*given, SIGMA), maps_and_weights, d)


def test_stage_loss():
    assert_pure(
        lambda first, second, target, weights: losses.stage_loss([first, second], target, weights, SIGMA),
        lambda random: maps_and_weights(random, 3),
        lambda first, second, target, weights: d(first, target, weights) + d(second, target, weights),
    )


def test_supervised_loss():
    assert_pure(lambda s, f, _: losses.supervised_loss(s, f, field_weight=0.25), scalars, lambda s, f, _: s + f / 4)


def test_hide_unlabelled():
    assert_pure(losses.hide_unlabelled, lambda random: maps_and_weights(random, 1), lambda a, w: a * w[:, None, None])


def test_discriminator_loss():
    assert_pure(losses.discriminator_loss, scalars, lambda real, fake, k: real - k * fake)


def test_next_k():
    assert_pure(
        lambda *given: losses.next_k(*given, gamma=0.5, rate=0.1),
        scalars,
        lambda k, real, fake: min(max(k + 0.1 * (0.5 * real - fake), 0), 1),
    )


def test_convergence():
    assert_pure(
        lambda real, fake, _: losses.convergence(real, fake, gamma=0.5),
        scalars,
        lambda real, fake, _: real + abs(0.5 * real - fake),
    )


@pytest.mark.parametrize(("sigma", "side"), [(1.5, 16), (2.0, 48), (3.0, 96)])
def test_a_blank_prediction_costs_1_at_any_sigma_and_size(sigma, side):
    target = encode_heatmaps(jnp.full((2, 3, 2), side / 2 + 0.3), jnp.ones((2, 3)), (side, side), sigma)
    assert losses.distance(0 * target, target, jnp.ones((2, 3)), sigma) == pytest.approx(1, abs=1e-4)


def test_unlabelled_channels_have_no_effect_even_when_not_finite():
    a, b, weights = map(jnp.asarray, maps_and_weights(np.random.default_rng(0)))
    junk = jnp.where(weights[:, None, None] > 0, b, jnp.nan)
    both = jax.value_and_grad(losses.distance)
    (clean, clean_gradient), (dirty, dirty_gradient) = both(a, b, weights, SIGMA), both(a, junk, weights, SIGMA)
    assert clean == dirty
    np.testing.assert_array_equal(clean_gradient, dirty_gradient)
    assert losses.distance(a, b, 0 * weights, SIGMA) == 0


def test_losses_of_bfloat16_maps_are_summed_in_float32():
    ones = jnp.ones((1, 64, 48, 1), jnp.bfloat16)
    assert losses.distance(ones, 0 * ones, jnp.ones((1, 1)), SIGMA) == pytest.approx(64 * 48 / (4 * np.pi), rel=1e-6)


def test_k_rises_while_the_generator_fools_the_discriminator_and_stays_in_range():
    def step(k, real, fake, rate=1e-3):
        return losses.next_k(*jnp.array([k, real, fake]), gamma=0.5, rate=rate)

    assert step(0.5, real=0.1, fake=0.04) > 0.5 > step(0.5, real=0.1, fake=0.06)
    assert step(0.5, real=1e3, fake=0.0, rate=1.0) == 1
    assert step(0.5, real=0.0, fake=1e3, rate=1.0) == 0
