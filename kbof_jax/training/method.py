"""The networks, optimisers and loss weights that the steps work with, and the state that they update."""

from dataclasses import dataclass
from typing import Annotated, Any

import flax.struct
import jax
import numpy as np
import optax

from kbof_jax.core.typed import Within
from kbof_jax.models.discriminator import Discriminator
from kbof_jax.models.generator import Generator
from kbof_jax.models.initial import initial_variables
from kbof_jax.weights.model_info import ModelInfo


@dataclass(frozen=True)
class LossWeights:
    field_weight: Annotated[float, Within(0, 100)] = 0.25  # lambda_L
    adversarial_weight: Annotated[float, Within(0, 100)] = 0.01  # lambda_G; at 0 no discriminator is built
    gamma: Annotated[float, Within(0, 1)] = 0.5
    k_rate: Annotated[float, Within(0, 1)] = 0.001  # lambda_k
    # Of a blank target for joints that are unlabelled or off the map. Above 0, the model learns to doubt those.
    absent_weight: Annotated[float, Within(0, 1)] = 0.0


@dataclass(frozen=True)
class Method:
    """Everything about a step that is fixed when it compiles."""

    generator: Generator
    discriminator: Discriminator | None
    generator_optimizer: optax.GradientTransformation
    discriminator_optimizer: optax.GradientTransformation
    sigma: float
    weights: LossWeights = LossWeights()
    vary_colour: bool = False
    accumulation: int = 1  # the parts that a batch is taken in
    fixed_batch_stats: bool = False
    axis_name: str | None = None  # set it to pmap's axis, under pmap


class Network(flax.struct.PyTreeNode):
    params: Any
    optimizer_state: Any


class TrainState(flax.struct.PyTreeNode):
    generator: Network
    batch_stats: Any  # the generator's; the discriminator keeps none
    discriminator: Network | None
    k: Any  # a float32 scalar
    base: Any = None  # the generator's weights that no step changes
    average: Any = None  # a moving average of `trained`, where the run keeps one

    @property
    def trained(self) -> dict[str, Any]:
        """The generator's variables that a step changes."""
        return {"params": self.generator.params, "batch_stats": self.batch_stats}

    @property
    def generator_variables(self) -> dict[str, Any]:
        return self.trained | ({"base": self.base} if self.base else {})

    @property
    def candidates(self) -> dict[str, dict[str, Any]]:
        """The sets of variables that a model could be made of."""
        averaged = {"average": self.generator_variables | self.average} if self.average else {}
        return {"latest": self.generator_variables} | averaged

    def averaging(self, wanted: bool) -> TrainState:
        """With no average, or with one, which starts from the weights if there was none."""
        return self.replace(average=(self.average or self.trained) if wanted else None)

    def with_generator_variables(self, variables: dict[str, Any]) -> TrainState:
        generator = self.generator.replace(params=variables["params"])
        return self.replace(generator=generator, batch_stats=variables["batch_stats"], base=variables.get("base"))


def initial_state(method: Method, info: ModelInfo, seed: int) -> TrainState:
    """Random weights, fresh optimisers and k = 0, on the host."""

    def network(params: Any, optimizer: optax.GradientTransformation) -> Network:
        return Network(params, jax.device_get(jax.jit(optimizer.init)(params)))

    generator_random, discriminator_random = np.random.default_rng(seed).spawn(2)
    variables = initial_variables(method.generator, generator_random, info.blank_input)
    discriminator = None
    if method.discriminator:
        inputs = (
            jax.ShapeDtypeStruct((1, *info.map_size, depth), "float32") for depth in (len(info.skeleton.joints), 3)
        )
        params = initial_variables(method.discriminator, discriminator_random, *inputs)["params"]
        discriminator = network(params, method.discriminator_optimizer)
    generator = network(variables["params"], method.generator_optimizer)
    return TrainState(
        generator, variables["batch_stats"], discriminator, np.zeros((), np.float32), variables.get("base")
    )
