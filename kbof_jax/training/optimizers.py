"""The optimisers and their schedule."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import jax
import optax
from jaxtyping import Array

from kbof_jax.core.typed import Within
from kbof_jax.training.steps import Phase

Rate = Annotated[float, Within(1e-9, 1)]

_WARMUP_START = 0.001
_DROP = 0.1
_DECAYING = ("kernel", "output_kernel", "matrix", "adapter_down", "adapter_up")


@dataclass(frozen=True)
class OptimizerSettings:
    name: Literal["rmsprop", "adam"] = "rmsprop"  # the generator's; the discriminator always uses Adam
    learning_rate: Rate = 2.5e-4
    discriminator_learning_rate: Rate = 8e-5
    reference_batch: Annotated[int, Within(1, 2**20)] = 8  # the batch that those rates are meant for
    warmup_steps: Annotated[int, Within(0, 10**9)] = 500  # or a tenth of the run, if that is less
    schedule: Literal["drops", "linear"] = "drops"  # linear falls to 0 over the second half
    drops: tuple[Annotated[float, Within(0, 1)], ...] = (0.68, 0.80, 0.88)  # shares of the run
    # The rest are the generator's alone.
    average_decay: Annotated[float, Within(0, 0.999999)] = 0.0  # of the weights' moving average; 0 keeps none
    backbone_rate: Annotated[float, Within(0, 100)] = (
        1.0  # multiplies the rate of the HRNet, or of DINOv2 without its neck
    )
    weight_decay: Annotated[float, Within(0, 10)] = 0.0  # decoupled, and only of kernels, matrices and adapters
    max_gradient_norm: Annotated[float, Within(1e-6, 10**6)] | None = None

    def peak_rates(self, batch_size: int) -> tuple[float, float]:
        """The generator's and the discriminator's, scaled by the square root of the batch."""
        scale = math.sqrt(batch_size / self.reference_batch)
        return scale * self.learning_rate, scale * self.discriminator_learning_rate


def make_optimizers(
    settings: OptimizerSettings, batch_size: int
) -> tuple[optax.GradientTransformation, optax.GradientTransformation]:
    """The generator's and the discriminator's. Each sees its weights as one vector, which compiles much faster."""
    rate, discriminator_rate = settings.peak_rates(batch_size)
    # Optax's defaults for RMSprop would make steps up to 100 times smaller than PyTorch's at small gradients.
    rule = optax.adam(rate) if settings.name == "adam" else optax.rmsprop(rate, decay=0.99, eps_in_sqrt=False)
    before = [optax.clip_by_global_norm(settings.max_gradient_norm)] if settings.max_gradient_norm else []
    generator = optax.flatten(optax.chain(*before, rule) if before else rule)
    if settings.weight_decay or settings.backbone_rate != 1:
        generator = optax.chain(generator, _decay_and_scale(rate * settings.weight_decay, settings.backbone_rate))
    return generator, optax.flatten(optax.adam(discriminator_rate))


def _decay_and_scale(decay: float, backbone_rate: float) -> optax.GradientTransformation:
    def adjust(path: tuple, update: Array, value: Array) -> Array:
        names = [part.key for part in path]
        if names[-1] in _DECAYING:
            update -= decay * value
        in_neck = names[1].endswith("neck")  # which is never pretrained
        return backbone_rate * update if names[0] == "backbone" and not in_neck else update

    return optax.stateless(lambda updates, params: jax.tree.map_with_path(adjust, updates, params))


def phase_at(settings: OptimizerSettings, step: int, steps: int) -> Phase:
    """The schedule at a step, counted from 0, of a run of `steps`."""
    warmup = min(settings.warmup_steps, math.ceil(steps / 10))
    if step < warmup:
        rate = _WARMUP_START + (1 - _WARMUP_START) * step / warmup
    elif settings.schedule == "linear":
        rate = min(1.0, 2 * (1 - step / steps))
    else:
        rate = _DROP ** sum(step / steps >= drop for drop in settings.drops)
    # Early on, the average reaches back a tenth of the steps so far, so that it forgets the first weights.
    return Phase(rate, adversarial=float(step >= warmup), average=max(1 - settings.average_decay, 10 / (10 + step)))
