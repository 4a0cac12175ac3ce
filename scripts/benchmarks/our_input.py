"""Our side of the input: from JPEG files to the batches that a step takes. Targets are made in the step."""

import sys
from itertools import islice
from pathlib import Path
from typing import Any

from worker import serve


def main(data: str, engine: Any, batch_size: int) -> None:
    from kbof_jax.core.process import tune_environment

    tune_environment()
    from kbof_jax.datasets.source import Source
    from kbof_jax.datasets.splits import open_for_training, read_for_training
    from kbof_jax.pipeline.batches import batches
    from kbof_jax.pipeline.plan import Augmentation, Plan

    training, _ = open_for_training(read_for_training(Source(Path(data))), seed=0)
    stream = batches(Plan(training, Augmentation(), (256, 192), (64, 48), batch_size, seed=0), range(10**9), engine)

    def take_steps(count: int) -> None:
        for _ in islice(stream, count):
            pass

    serve(take_steps, dict, lead_in=16)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
