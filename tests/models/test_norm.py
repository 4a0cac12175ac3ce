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
    for seed, (low, shape) in enumerate([(-1, (3, 5, 4, 6)), (-2, (3, 5, 4, 6)), (-1, (2, 6)), (0.5, (2, 6))])
)


class Ours(nn.Module):
    kind: str
    relu: bool

    @nn.compact
    def __call__(self, x):
        if self.kind == "group":
            return group_norm(self, x, self.relu, Arithmetic())
        return batch_norm(self, x, self.relu, Arithmetic(), self.kind == "training", None)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("kind", ["training", "running", "group"])
def test_equals_flax_in_value_gradient_and_running_statistics(kind, relu):
    def ours(x, affine):
        variables = {"params": {"scale_and_bias": affine}, "batch_stats": {"mean_and_variance": RUNNING}}
        y, new = Ours(kind, relu).apply(variables, x, mutable="batch_stats")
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
