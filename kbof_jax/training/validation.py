"""Scoring a run's weights, and keeping the best model."""

from dataclasses import replace

import jax
import numpy as np

from kbof_jax.core import hosts
from kbof_jax.evaluation.comparison import evaluation_files
from kbof_jax.evaluation.evaluate import evaluate_model
from kbof_jax.evaluation.previews import draw_previews
from kbof_jax.evaluation.scoring import Evaluation, headlines, rank
from kbof_jax.inference.predictor import Predictor
from kbof_jax.media.images import encode_image
from kbof_jax.reports.scores import pictures_of
from kbof_jax.training import run_folder
from kbof_jax.training.logs import Logs
from kbof_jax.training.method import TrainState
from kbof_jax.training.run import Run
from kbof_jax.weights.model_file import Model


def validate(run: Run, state: TrainState, step: int, logs: Logs) -> dict[str, float]:
    """Score the weights, and their average if there is one. The average counts only where it scores higher."""
    info = replace(run.info, scored_in_bfloat16=run.method.generator.arithmetic.bfloat16)
    models = {name: Model(info, jax.tree.map(np.array, own)) for name, own in state.candidates.items()}
    predictors = {name: run.predictor(model) for name, model in models.items()}
    evaluations = {name: evaluate_model(predictor, run.validation) for name, predictor in predictors.items()}
    scores = {name: rank(own.metrics) for name, own in evaluations.items()}
    better, compared = max(scores, key=scores.__getitem__), len(scores) > 1
    metrics = evaluations[better].metrics | {"step": step} | ({"weights": better} if compared else {})
    _keep(run, models[better], predictors[better], evaluations[better]._replace(metrics=metrics), logs)
    return headlines(metrics) | {f"{name}_score": score for name, score in scores.items() if compared}


@hosts.first_only
def _keep(run: Run, model: Model, predictor: Predictor, evaluation: Evaluation, logs: Logs) -> None:
    previews = draw_previews(predictor, run.validation)
    for name, pixels in previews.items():
        logs.write_picture(evaluation.metrics["step"], name, pixels)
    pictures = {
        run_folder.PREVIEW_FILE: encode_image(np.vstack(list(previews.values())), ".png"),
        run_folder.REPORT_PICTURES_FILE: pictures_of(evaluation, previews).encode(errors="backslashreplace"),
    }
    run_folder.keep_if_best(run.workdir, model, evaluation.metrics, evaluation_files(evaluation) | pictures)
