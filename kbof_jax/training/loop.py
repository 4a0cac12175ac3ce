"""The training loop. Every host runs it."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from kbof_jax.core import hosts
from kbof_jax.core.errors import UserError
from kbof_jax.core.signals import Interrupted, deferred_signals
from kbof_jax.pipeline.batches import Batch, batches
from kbof_jax.training import run_folder, setup
from kbof_jax.training.budget import steps_within
from kbof_jax.training.checkpoints import Saver
from kbof_jax.training.data import open_data
from kbof_jax.training.logs import Logs
from kbof_jax.training.memory import advice_on_memory
from kbof_jax.training.meter import Meter
from kbof_jax.training.method import TrainState
from kbof_jax.training.optimizers import phase_at
from kbof_jax.training.recipes import to_settings
from kbof_jax.training.run import Run, open_run
from kbof_jax.training.validation import validate

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 1800  # for a host that lives but hangs; ending the job lets a scheduler start it again


def train(config: ConfigDict, workdir: str | Path, started: float | None = None) -> dict[str, Any]:
    """Train a recipe in a folder, or resume the run that is there. Returns the best model's validation scores.

    `started` is the `time.monotonic()` from which `config.minutes` counts, by default now.
    After `jax.distributed.initialize`, call it on every host.
    """
    settings, workdir, started = to_settings(config), Path(workdir), started or time.monotonic()
    with hosts.together():
        setup.check_settings(settings)
        splits = open_data(Path(settings.data), settings) if settings.data else None
        with run_folder.locked(workdir):
            if opened := open_run(settings, workdir, splits):
                run, state, done = opened
                with advice_on_memory(settings, run.plan.batch_size):
                    _finish(run, state, done, deadline=started + 60 * (settings.minutes or 0))
            return hosts.from_first("reading the result", lambda: run_folder.best_metrics(workdir))


def _finish(run: Run, state: TrainState, done: int, deadline: float) -> None:
    steps = run.steps or steps_within(run, state, deadline)
    run.write_config(steps)
    with (
        closing(batches(replace(run.plan, steps=steps), range(done, steps), run.settings.input.engine)) as stream,
        closing(Saver(run.workdir, done, run.settings.checkpoint_seconds)) as saver,
    ):
        first = next(stream)  # the input starts up while the step compiles
        run.step.wait()
        with closing(Logs(run.workdir, done, steps)) as logs:
            _take_steps(run, run.step.place(state), chain([first], stream), range(done + 1, steps + 1), logs, saver)


def _take_steps(run: Run, state: TrainState, stream: Iterator[Batch], steps: range, logs: Logs, saver: Saver) -> None:
    settings, last = run.settings, steps[-1]
    peak_rate = settings.optimizer.peak_rates(run.plan.batch_size)[0]
    meter = Meter(run.plan.batch_size, steps.start)
    with deferred_signals() as signals:
        for step in steps:
            with meter.waiting_for_input():
                batch = _next_batch(stream)
            validating = step == last or step % run.eval_every(last) == 0
            stop, saving = _agree(step, batch, signals, saver.is_due(validating))
            if stop:
                saver.finish(step - 1, state)
                meter.add(None)
                log.info(f"Saved step {step - 1}. Run the same command to go on.")
                raise stop
            if saving:
                saver.start(step - 1, state)

            assert isinstance(batch, Batch)
            phase = phase_at(settings.optimizer, step - 1, last)
            state, metrics = run.step(state, batch, phase)
            meter.add(metrics)
            logs.count_step()

            if validating or step == 1 or step % settings.log_every == 0:
                numbers = meter.summary() | {"learning_rate": peak_rate * np.asarray(phase.rate).item()}
                logs.write_numbers(step, numbers | (validate(run, state, step, logs) if validating else {}))
                if validating:
                    run_folder.write_report(run.workdir, replace(settings, steps=last, batch_size=run.plan.batch_size))
                meter.restart()
        saver.finish(last, state)


def _next_batch(stream: Iterator[Batch]) -> Batch | str:
    """The batch, or why it cannot be had."""
    try:
        return next(stream)
    except UserError as error:
        return f"On host {hosts.index()}: {error}" if hosts.count() > 1 else str(error)


def _agree(step: int, batch: Batch | str, signals: list[int], is_due: bool) -> tuple[BaseException | None, bool]:
    """What all hosts do before a step: stop if any one of them must, and save when the first says so."""
    own = [batch if isinstance(batch, str) else "", max(signals, default=0), is_due]
    faults, numbers, due = zip(*hosts.gather(f"step {step}", own, _LONGEST_WAIT_SECONDS), strict=True)
    if any(faults):
        return UserError(max(faults)), False
    return (Interrupted(max(numbers)) if any(numbers) else None), due[0]
