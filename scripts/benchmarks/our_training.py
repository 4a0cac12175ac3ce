"""Our side of training: the step that `kbof train` runs, from uint8 crops on the host to updated weights."""

import sys
from functools import partial

from worker import serve

import kbof_jax


def main(recipe: str, losses: str, batch_size: int) -> None:
    kbof_jax.tune_process()
    import jax
    import numpy as np
    from calculate_budget import operations

    from kbof_jax.core.skeleton import COCO
    from kbof_jax.models.arithmetic import Arithmetic
    from kbof_jax.pipeline.batches import Batch
    from kbof_jax.training import setup
    from kbof_jax.training.method import initial_state
    from kbof_jax.training.parallel import CompiledStep
    from kbof_jax.training.recipes import to_settings
    from kbof_jax.training.steps import Phase, train_step

    jax.config.update("jax_enable_compilation_cache", False)
    config = kbof_jax.load_recipe(recipe)
    if losses == "supervised":
        config.loss.adversarial_weight = 0.0
    settings = to_settings(config)
    info = setup.describe_model(settings, None)
    method = setup.make_method(settings, info, batch_size)
    random, joints = np.random.default_rng(0), (batch_size, len(COCO.joints))
    batch = Batch(
        random.integers(0, 256, (batch_size, *info.input_size, 3), np.uint8),
        random.uniform(0, info.map_size[::-1], (*joints, 2)).astype(np.float32),
        np.ones(joints, bool),
        np.ones((batch_size, 3), np.float32),
    )
    state = initial_state(method, info, seed=0)
    step = CompiledStep(method, jax.local_devices()[:1], state, batch)
    state = step.place(state)

    def take_steps(count: int) -> None:
        nonlocal state
        for _ in range(count):
            state, metrics = step(state, batch, Phase(rate=0.1))
        jax.block_until_ready(state)
        if metrics["skipped"]:
            raise SystemExit("The step was not finite, so its time means nothing.")

    def facts() -> dict[str, object]:
        plain = setup.make_method(settings, info, batch_size, Arithmetic())
        return {
            "parameters": sum(leaf.size for leaf in jax.tree.leaves(state.generator.params)),
            "operations": operations(jax.make_jaxpr(partial(train_step, plain))(state, batch)) / batch_size,
            "precision": method.generator.arithmetic.operands,
            "library": f"JAX {jax.__version__}",
        }

    serve(take_steps, facts)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
