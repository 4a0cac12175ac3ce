"""The training loop."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from kbof_jax.core.signals import Interrupted, deferred_signals
from kbof_jax.evaluation.evaluate import evaluate_model
from kbof_jax.evaluation.report import headlines
from kbof_jax.media.images import write_image
from kbof_jax.pipeline.batches import Batch, batches
from kbof_jax.training import checkpoints, run_folder, setup
from kbof_jax.training.budget import steps_within
from kbof_jax.training.data import open_data
from kbof_jax.training.logs import Logs
from kbof_jax.training.meter import Meter
from kbof_jax.training.method import TrainState
from kbof_jax.training.optimizers import phase_at
from kbof_jax.training.previews import draw_previews
from kbof_jax.training.recipes import to_settings
from kbof_jax.training.run import Run, open_run
from kbof_jax.weights.model_file import Model

log = logging.getLogger(__name__)


def train(config: ConfigDict, workdir: str | Path, started: float | None = None) -> dict[str, Any]:
    """Train a recipe in a folder, or resume the run that is there. Returns the best model's validation scores.

    `started` is the `time.monotonic()` from which `config.minutes` counts, by default now.
    """
    settings, workdir, started = to_settings(config), Path(workdir), started or time.monotonic()
    setup.check_settings(settings)
    splits = open_data(Path(settings.data), settings) if settings.data else None
    with run_folder.locked(workdir):
        if opened := open_run(settings, workdir, splits):
            run, state, done = opened
            steps = run.steps or steps_within(run, state, deadline=started + 60 * (settings.minutes or 0))
            run.write_config(steps)
            with closing(batches(replace(run.plan, steps=steps), range(done, steps), settings.input.engine)) as stream:
                first = next(stream)  # the input starts up while the step compiles
                run.step.wait()
                with closing(Logs(workdir, done, steps)) as logs:
                    _take_steps(run, run.step.place(state), chain([first], stream), range(done + 1, steps + 1), logs)
        return run_folder.best_metrics(workdir)


def _take_steps(run: Run, state: TrainState, stream: Iterator[Batch], steps: range, logs: Logs) -> None:
    settings, last = run.settings, steps[-1]
    peak_rate = settings.optimizer.peak_rates(run.plan.batch_size)[0]
    meter, saved_at = Meter(run.plan.batch_size), time.monotonic()
    with deferred_signals() as signals:
        for step in steps:
            with meter.waiting_for_input():
                batch = next(stream)
            phase = phase_at(settings.optimizer, step - 1, last)
            state, metrics = run.step(state, batch, phase)
            meter.add(metrics)
            logs.count_step()

            validating = step == last or step % run.eval_every(last) == 0
            if validating or step == 1 or step % settings.log_every == 0:
                numbers = meter.summary() | {"learning_rate": peak_rate * np.asarray(phase.rate).item()}
                logs.write_numbers(step, numbers | (_validate(run, state, step, logs) if validating else {}))
                meter.restart()

            stopping = bool(signals)
            if step == last or stopping or time.monotonic() - saved_at >= settings.checkpoint_seconds:
                checkpoints.save(run.workdir, step, state)
                saved_at = time.monotonic()
            if stopping and step < last:
                log.info(f"Saved step {step}. Run the same command to go on.")
                raise Interrupted(signals[0])


def _validate(run: Run, state: TrainState, step: int, logs: Logs) -> dict[str, float]:
    model = Model(run.info, jax.tree.map(np.array, state.generator_variables))
    metrics = evaluate_model(run.predictor(model), run.validation).metrics
    previews = draw_previews(run.method.generator, model, run.validation)
    for name, pixels in previews.items():
        logs.write_picture(step, name, pixels)
    if run_folder.keep_if_best(run.workdir, model, metrics | {"step": step}):
        write_image(run.workdir / run_folder.PREVIEW_FILE, np.vstack(list(previews.values())))
    return headlines(metrics)
