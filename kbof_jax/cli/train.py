"""`kbof train`."""

from argparse import Namespace
from pathlib import Path

from kbof_jax.cli.recipe import choose_recipe
from kbof_jax.evaluation.report import summarise
from kbof_jax.training.loop import train
from kbof_jax.training.run_folder import PREVIEW_FILE
from kbof_jax.weights.model_file import MODEL_FILE


def run(options: Namespace) -> None:
    recipe, config = choose_recipe(options)
    workdir = options.workdir or Path("runs") / Path(recipe).stem
    metrics = train(config, workdir, options.started)
    print(f"Best model, from step {metrics['step']}: {summarise(metrics)}")
    print(f"Model: {workdir / MODEL_FILE}\nPicture: {workdir / PREVIEW_FILE}")
