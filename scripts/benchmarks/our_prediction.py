"""Our side of prediction: what `predict` runs, from uint8 crops on the host to joints between cells, with scores."""

import sys
from itertools import repeat
from typing import Any

from worker import serve


def main(name: str, precision: Any, batch_size: int) -> None:
    import numpy as np

    import kbof_jax

    model = kbof_jax.load(name, precision)
    route = model.predictor().route
    crops = np.random.default_rng(0).integers(0, 256, (route.batch_size, *model.info.input_size, 3), np.uint8)

    def take_steps(count: int) -> None:
        if count * batch_size % len(crops):
            raise SystemExit(f"The batch size must be a multiple of {len(crops)}.")
        for _ in route.find_joints(repeat(crops, count * batch_size // len(crops)), False, "highest"):
            pass

    def facts() -> dict[str, object]:
        import jax
        from calculate_budget import operations

        from kbof_jax.export.runtimes import best_runtime
        from kbof_jax.inference.cpu_route import CpuRoute
        from kbof_jax.models.fixed_weights import without_adapters
        from kbof_jax.models.generator import Generator
        from kbof_jax.models.initial import variable_shapes

        generator = Generator(without_adapters(model.info.generator), model.skeleton)
        shapes = variable_shapes(generator, model.info.blank_input)
        return {
            "parameters": sum(leaf.size for leaf in jax.tree.leaves([shapes["params"], shapes.get("base")])),
            "operations": operations(jax.make_jaxpr(generator.apply)(shapes, model.info.blank_input)),
            "precision": route.precision,
            "library": best_runtime().name if isinstance(route, CpuRoute) else f"JAX {jax.__version__}",
        }

    serve(take_steps, facts)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
