"""`kbof train`."""

from argparse import Namespace
from pathlib import Path

from kbof_jax.cli.cluster import join_hosts
from kbof_jax.cli.recipe import choose_recipe
from kbof_jax.evaluation.scoring import summarise
from kbof_jax.reports.page import REPORT_FILE
from kbof_jax.training.loop import train
from kbof_jax.training.run_folder import PREVIEW_FILE
from kbof_jax.weights.model_info import MODEL_FILE


def run(options: Namespace) -> None:
    recipe, config = choose_recipe(options)
    workdir = options.workdir or Path("runs") / Path(recipe).stem
    is_first = join_hosts(options)
    metrics = train(config, workdir, options.started)
    if not is_first:
        return
    averaged = ", averaged" if metrics.get("weights") == "average" else ""
    print(f"Best model, from step {metrics['step']}{averaged}: {summarise(metrics)}")
    print(f"Model: {workdir / MODEL_FILE}\nPicture: {workdir / PREVIEW_FILE}")
    if (workdir / REPORT_FILE).exists():
        print(f"Report: {workdir / REPORT_FILE}")
