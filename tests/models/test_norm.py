import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.norm import batch_norm, group_norm
from tests.helpers import assert_trees_close

X, PUSH, AFFINE, RUNNING = (
    np.random.default_rng(seed).uniform(low, 2, shape).astype("f")
    for seed, (low, shape) in enumerate([(-1, (4, 5, 3, 6)), (-2, (4, 5, 3, 6)), (-1, (2, 6)), (0.5, (2, 6))])
)


class Ours(nn.Module):
    kind: str
    relu: bool
    tuned: bool

    @nn.compact
    def __call__(self, x):
        if self.kind == "group":
            return group_norm(self, x, self.relu, Arithmetic(tuned_for_cpu=self.tuned))
        return batch_norm(self, x, self.relu, Arithmetic(tuned_for_cpu=self.tuned), self.kind == "training", None)


@pytest.mark.parametrize(("relu", "tuned"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("kind", ["training", "running", "group"])
def test_equals_flax_in_value_gradient_and_running_statistics(kind, relu, tuned, by_example):
    def ours(x, affine):
        variables = {"params": {"scale_and_bias": affine}, "batch_stats": {"mean_and_variance": RUNNING}}
        y, new = Ours(kind, relu, tuned).apply(variables, x, mutable="batch_stats")
        return y, new["batch_stats"]["mean_and_variance"]

    def flax(x, affine):
        layer = nn.GroupNorm(2, epsilon=1e-5) if kind == "group" else nn.BatchNorm(kind == "running", momentum=0.9)
        variables = {
            "params": {"scale": affine[0], "bias": affine[1]},
            "batch_stats": {"mean": RUNNING[0], "var": RUNNING[1]},
        }
        y, new = layer.apply(variables, x, mutable="batch_stats")
        return nn.relu(y) if relu else y, jnp.stack([new["batch_stats"]["mean"], new["batch_stats"]["var"]])

    def results(function):
        y, pull_back, statistics = jax.vjp(function, X, AFFINE, has_aux=True)
        return y, statistics, *pull_back(PUSH)

    for a, b in zip(*jax.jit(lambda: (results(ours), results(flax)))(), strict=True):
        assert_trees_close(a, b, 1e-5)


def test_taking_examples_in_turn_works_across_devices(by_example):
    def gradient(x, push, tuned, axis_name=None):
        layer = nn.compact(lambda self, x: batch_norm(self, x, True, Arithmetic(False, tuned), True, axis_name))
        module = type("Norm", (nn.Module,), {"__call__": layer})()
        variables = {"params": {"scale_and_bias": AFFINE}, "batch_stats": {"mean_and_variance": RUNNING}}
        return jax.grad(lambda x: (module.apply(variables, x, mutable=True)[0] * push).sum())(x)

    halves = [array.reshape(2, 2, *X.shape[1:]) for array in (X, PUSH)]
    shared = jax.pmap(lambda x, push: gradient(x, push, True, "batch"), "batch")(*halves)
    assert_trees_close(np.reshape(shared, X.shape), gradient(X, PUSH, False), 1e-5)
