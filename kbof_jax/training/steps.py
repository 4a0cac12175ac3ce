"""The generator's step and the discriminator's. Each is a pure function that compiles alone, under jit or pmap."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ScalarLike

from kbof_jax.models.generator import Maps
from kbof_jax.pipeline.batches import Batch
from kbof_jax.training import losses
from kbof_jax.training.accumulation import Pass, over_batch
from kbof_jax.training.method import Method, Network, TrainState
from kbof_jax.training.targets import Targets, make_images, make_targets, shrink_to_maps

Metrics = dict[str, Array]


class Phase(NamedTuple):
    """Where the run is in its schedule. These are arguments, so a run's length is no part of what compiles."""

    rate: ScalarLike = 1.0  # multiplies both learning rates
    adversarial: ScalarLike = 1.0  # 0 during warm-up, which holds lambda_G and k at 0
    average: ScalarLike = 1.0  # the new weights' share in the moving average


class Evidence(NamedTuple):
    """What the generator's step hands to the discriminator's. No gradient flows back through it."""

    images: Array  # at map resolution
    real: Array
    fake: Array
    weights: Array


def generator_step(
    method: Method, state: TrainState, batch: Batch, phase: Phase = Phase()
) -> tuple[TrainState, Evidence, Metrics]:
    """Update the generator by the gradient of equation 15, with the discriminator held fixed."""
    one_pass = partial(_generator_pass, method, state, phase)
    gradients, metrics, batch_stats, evidence = over_batch(
        method, one_pass, batch, state.generator.params, state.batch_stats
    )
    if state.discriminator:
        adversarial, supervised = metrics.pop("push_squares")
        metrics["adversarial_gradient_ratio"] = jnp.sqrt(adversarial / jnp.maximum(supervised, 1e-30))
    generator, metrics["gradient_norm"] = _update(state.generator, method.generator_optimizer, gradients, phase)
    new = state.replace(generator=generator, batch_stats=batch_stats)
    if state.average:
        new = new.replace(average=optax.incremental_update(new.trained, state.average, jnp.asarray(phase.average)))
    return new, evidence, metrics


def discriminator_step(
    method: Method, state: TrainState, evidence: Evidence, phase: Phase = Phase()
) -> tuple[TrainState, Metrics]:
    """Update the discriminator by the gradient of equation 16, then k by equation 17."""
    if state.discriminator is None:
        return state, {}

    params = state.discriminator.params
    gradients, means, *_ = over_batch(method, partial(_discriminator_pass, method, params, state.k), evidence, params)
    real, fake = means["real_loss"], means["fake_loss"]
    discriminator, norm = _update(state.discriminator, method.discriminator_optimizer, gradients, phase)
    gamma = method.weights.gamma
    k = losses.next_k(state.k, real, fake, gamma=gamma, rate=phase.adversarial * method.weights.k_rate)
    return state.replace(discriminator=discriminator, k=k), means | {
        "convergence": losses.convergence(real, fake, gamma=gamma),
        "discriminator_gradient_norm": norm,
    }


def train_step(method: Method, state: TrainState, batch: Batch, phase: Phase = Phase()) -> tuple[TrainState, Metrics]:
    """Algorithm 1: both steps, each from the old parameters. If anything is not finite, the old state stays whole."""
    new, evidence, metrics = generator_step(method, state, batch, phase)
    new, discriminator_metrics = discriminator_step(method, new, evidence, phase)
    metrics |= discriminator_metrics
    # Finite gradient norms mean finite moments and updates, so the weights themselves need no pass.
    finite = jnp.isfinite(ravel_pytree((metrics, new.batch_stats))[0]).all()
    state = jax.tree.map(lambda now, old: old if now is old else jnp.where(finite, now, old), new, state)
    return state, metrics | {"k": state.k, "skipped": ~finite}


def _generator_pass(method: Method, state: TrainState, phase: Phase, batch: Batch, batch_stats: Any) -> Pass:
    images, targets = make_images(method, batch), make_targets(method, batch)

    def forward(params: Any) -> Any:
        variables = state.generator_variables | {"params": params, "batch_stats": batch_stats}
        train = not method.fixed_batch_stats
        return method.generator.apply(variables, images, train, method.axis_name, mutable="batch_stats")

    maps, pull_back, updated = jax.vjp(forward, state.generator.params, has_aux=True)
    small_images = shrink_to_maps(images, targets.heatmaps.shape[1:3])
    evidence = Evidence(small_images, targets.heatmaps, lax.stop_gradient(maps.heatmaps[-1]), targets.joint_weights)

    # The two terms meet at the last heatmaps. Taking their gradients there shows which of them steers the generator.
    push, means = jax.grad(_supervised_loss, argnums=1, has_aux=True)(method, maps, targets)
    if state.discriminator:
        judge = partial(_reconstruction_losses, method, state.discriminator.params, evidence)
        means["adversarial_loss"], adversarial_push = jax.value_and_grad(lambda fake: judge(fake)[0])(evidence.fake)
        adversarial_push *= phase.adversarial * method.weights.adversarial_weight
        means["push_squares"] = jnp.stack([(adversarial_push**2).sum(), (push.heatmaps[-1] ** 2).sum()])
        push = push._replace(heatmaps=(*push.heatmaps[:-1], push.heatmaps[-1] + adversarial_push))
    return Pass(pull_back(push)[0], means, updated["batch_stats"], evidence)


def _discriminator_pass(method: Method, params: Any, k: Array, evidence: Evidence, _batch_stats: None) -> Pass:
    def loss(params: Any) -> tuple[Array, Metrics]:
        real, fake = _reconstruction_losses(method, params, evidence, evidence.real, evidence.fake)
        return losses.discriminator_loss(real, fake, k), {"real_loss": real, "fake_loss": fake}

    return Pass(*jax.grad(loss, has_aux=True)(params))


def _supervised_loss(method: Method, maps: Maps, targets: Targets) -> tuple[Array, Metrics]:
    weights = jnp.maximum(targets.joint_weights, method.weights.absent_weight)
    heatmap_loss = losses.stage_loss(maps.heatmaps, targets.heatmaps, weights, method.sigma)
    field_loss = jnp.zeros(())
    if targets.fields is not None and targets.field_weights is not None:
        field_loss = losses.stage_loss(maps.fields, targets.fields, targets.field_weights, method.sigma)
    total = losses.supervised_loss(heatmap_loss, field_loss, field_weight=method.weights.field_weight)
    return total, {"heatmap_loss": heatmap_loss, "field_loss": field_loss}


def _reconstruction_losses(method: Method, params: Any, evidence: Evidence, *heatmaps: Array) -> list[Array]:
    """Equations 14 and 16: how far the discriminator's reconstruction lies from each batch of heatmaps.

    The batches share one pass. Gradients reach the heatmaps both as its input and as its target.
    """
    discriminator: Any = method.discriminator
    shown = [losses.hide_unlabelled(maps, evidence.weights) for maps in heatmaps]
    images = jnp.concatenate([evidence.images] * len(shown))
    rebuilt = jnp.split(discriminator.apply({"params": params}, jnp.concatenate(shown), images), len(shown))
    return [losses.distance(a, b, evidence.weights, method.sigma) for a, b in zip(shown, rebuilt, strict=True)]


def _update(
    network: Network, optimizer: optax.GradientTransformation, gradients: Any, phase: Phase
) -> tuple[Network, Array]:
    """The updated network, and the norm of its gradient."""
    updates, optimizer_state = optimizer.update(gradients, network.optimizer_state, network.params)
    params = jax.tree.map(lambda value, update: value + phase.rate * update, network.params, updates)
    return Network(params, optimizer_state), jnp.linalg.norm(ravel_pytree(gradients)[0])
