"""Scoring a run's weights, and keeping the best model."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from kbof_jax.core import hosts
from kbof_jax.evaluation.evaluate import evaluate_model
from kbof_jax.evaluation.report import headlines, rank
from kbof_jax.training import run_folder
from kbof_jax.training.logs import Logs
from kbof_jax.training.method import TrainState
from kbof_jax.training.previews import draw_previews
from kbof_jax.training.run import Run
from kbof_jax.weights.model_file import Model


def validate(run: Run, state: TrainState, step: int, logs: Logs) -> dict[str, float]:
    """Score the weights, and their average if there is one. The average counts only where it scores higher."""
    info = replace(run.info, scored_in_bfloat16=run.method.generator.arithmetic.bfloat16)
    models = {name: Model(info, jax.tree.map(np.array, own)) for name, own in state.candidates.items()}
    scores = {name: evaluate_model(run.predictor(model), run.validation).metrics for name, model in models.items()}
    better = max(scores, key=lambda name: rank(scores[name]))
    compared = len(scores) > 1
    _keep(run, models[better], scores[better] | {"step": step} | ({"weights": better} if compared else {}), logs)
    return headlines(scores[better]) | {f"{name}_score": rank(own) for name, own in scores.items() if compared}


@hosts.first_only
def _keep(run: Run, model: Model, metrics: dict[str, Any], logs: Logs) -> None:
    previews = draw_previews(run.method.generator, model, run.validation)
    for name, pixels in previews.items():
        logs.write_picture(metrics["step"], name, pixels)
    run_folder.keep_if_best(run.workdir, model, metrics, np.vstack(list(previews.values())))
