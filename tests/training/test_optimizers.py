import numpy as np
import pytest

from kbof_jax.training.optimizers import OptimizerSettings, make_optimizers, phase_at


@pytest.mark.parametrize("size", [1.0, 1e-6])
def test_rmsprop_steps_as_torch_does_even_at_tiny_gradients(size):
    optimizer, _ = make_optimizers(OptimizerSettings(), batch_size=8)
    state, square = optimizer.init({"w": np.zeros(3, "f")}), 0
    for gradient in size * np.random.default_rng(0).normal(size=(3, 3)).astype("f"):
        update, state = optimizer.update({"w": gradient}, state)
        square = 0.99 * square + 0.01 * gradient**2
        np.testing.assert_allclose(update["w"], -2.5e-4 * gradient / (np.sqrt(square) + 1e-8), rtol=1e-4)


def test_rates_follow_the_square_root_of_the_batch():
    assert OptimizerSettings().peak_rates(32) == pytest.approx((5e-4, 1.6e-4))


@pytest.mark.parametrize(
    ("step", "rate", "adversarial"),
    [
        (0, 0.001, 0),
        (250, 0.5005, 0),
        (500, 1, 1),
        (16_999, 1, 1),
        (17_000, 0.1, 1),
        (20_000, 0.01, 1),
        (24_999, 0.001, 1),
    ],
)
def test_the_papers_schedule(step, rate, adversarial):
    assert phase_at(OptimizerSettings(), step, 25_000)[:2] == pytest.approx((rate, adversarial))


def test_a_short_run_warms_up_for_a_tenth_and_a_linear_one_falls_over_the_second_half():
    linear = OptimizerSettings(schedule="linear")
    assert [phase_at(linear, step, 100).adversarial for step in (9, 10)] == [0, 1]
    assert [phase_at(linear, step, 100).rate for step in (10, 50, 75, 99)] == pytest.approx([1, 1, 0.5, 0.02])


def test_decay_and_the_backbones_rate_reach_the_right_weights():
    settings = OptimizerSettings("adam", 0.1, backbone_rate=0.5, weight_decay=0.2)
    layer = {"matrix": np.full(1, 3, "f"), "bias": np.full(1, 3, "f")}
    params = {"backbone": {"encoder": layer, "stem1": layer, "neck": layer}, "head": layer}
    optimizer, _ = make_optimizers(settings, batch_size=8)
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    backbone = updates["backbone"]
    assert (backbone["neck"], backbone["stem1"]) == (updates["head"], backbone["encoder"])
    steps = [part[name].item() for part in (updates["head"], backbone["encoder"]) for name in ("bias", "matrix")]
    assert steps == pytest.approx([-0.1, -0.16, -0.05, -0.08], rel=1e-4)


def test_clipping_makes_a_huge_gradient_act_as_one_at_the_limit():
    optimizer, _ = make_optimizers(OptimizerSettings(max_gradient_norm=5.0), batch_size=8)
    _, state = optimizer.update({"w": np.array([3, 4], "f")}, optimizer.init({"w": np.zeros(2, "f")}))
    limit, huge = (optimizer.update({"w": np.array([4, 3], "f") * size}, state)[0]["w"] for size in (1, 1000))
    np.testing.assert_allclose(huge, limit, rtol=1e-5)
