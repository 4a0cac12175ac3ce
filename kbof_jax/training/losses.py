"""The losses and the balance k_t, as pure functions. Equation numbers are those of docs/method.md."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

Scalar = Float[Array, ""]
Weights = Float[Array, "n k"] | Float[Array, "n h w 1"]  # of each channel, or of each cell


def distance(a: Float[Array, "n h w k"], b: Float[Array, "n h w k"], weights: Weights, sigma: float) -> Scalar:
    """Squared error in units of one Gaussian's energy, so a blank map costs 1 at any sigma and map size."""
    error = jnp.where(_of_cells(weights) > 0, a.astype(jnp.float32) - b.astype(jnp.float32), 0.0)
    return (_of_cells(weights) * error**2).sum(axis=(1, 2)).mean() / (math.pi * sigma**2)


def stage_loss(
    stages: Sequence[Float[Array, "n h w k"]],
    target: Float[Array, "n h w k"],
    weights: Weights,
    sigma: float,
) -> Scalar:
    """Equation 4, summed over the stages."""
    return sum((distance(stage, target, weights, sigma) for stage in stages), start=jnp.zeros(()))


def supervised_loss(heatmap_loss: Scalar, field_loss: Scalar, *, field_weight: float) -> Scalar:
    """Equation 5."""
    return heatmap_loss + field_weight * field_loss


def hide_unlabelled(heatmaps: Float[Array, "n h w j"], weights: Weights) -> Float[Array, "n h w j"]:
    """Heatmaps as the discriminator may see them.

    Real maps are blank at unlabelled joints and predicted ones are not, which would teach G to erase joints.
    """
    return jnp.where(_of_cells(weights) > 0, heatmaps, 0.0)


def discriminator_loss(real_loss: Scalar, fake_loss: Scalar, k: ScalarLike) -> Scalar:
    """Equation 16."""
    return real_loss - k * fake_loss


def next_k(k: Scalar, real_loss: Scalar, fake_loss: Scalar, *, gamma: float, rate: ScalarLike) -> Scalar:
    """Equation 17: fake heatmaps count for more while the generator is fooling the discriminator."""
    return jnp.clip(k + rate * (gamma * real_loss - fake_loss), 0.0, 1.0)


def convergence(real_loss: Scalar, fake_loss: Scalar, *, gamma: float) -> Scalar:
    """BEGAN's measure of progress, which falls as training converges."""
    return real_loss + jnp.abs(gamma * real_loss - fake_loss)


def _of_cells(weights: Weights) -> Array:
    return weights[:, None, None, :] if weights.ndim == 2 else weights
