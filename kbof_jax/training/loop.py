"""The training loop."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from kbof_jax.evaluation.evaluate import evaluate_model, label_boxes
from kbof_jax.media.images import write_image
from kbof_jax.pipeline.batches import batches
from kbof_jax.training import checkpoints, run_folder
from kbof_jax.training.logs import Logs
from kbof_jax.training.meter import Meter
from kbof_jax.training.method import TrainState
from kbof_jax.training.optimizers import phase_at
from kbof_jax.training.previews import draw_previews
from kbof_jax.training.recipes import to_settings
from kbof_jax.training.run import Run, open_run
from kbof_jax.weights.model_file import Model

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30  # where there is no terminal for a progress bar


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it had saved a checkpoint."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def train(config: ConfigDict, workdir: str | Path, started: float | None = None) -> dict[str, Any]:
    """Train a recipe in a folder, or resume the run that is there. Returns the best model's validation scores.

    `started` is the `time.monotonic()` from which `config.minutes` counts, by default now.
    """
    workdir = Path(workdir)
    with open_run(to_settings(config), workdir, started or time.monotonic()) as (run, state, step):
        if step < run.steps:
            with closing(Logs(workdir, step)) as logs, _deferred_signals() as signals:
                _run_steps(run, state, step, logs, signals)
        return run_folder.best_metrics(workdir) or {}


def _run_steps(run: Run, state: TrainState, first: int, logs: Logs, signals: list[int]) -> None:
    settings, meter = run.settings, Meter(run.plan.batch_size)
    state = run.step.place(state)
    peak_rate = settings.optimizer.peak_rates(run.plan.batch_size)[0]
    saved_at, said_at = time.monotonic(), -np.inf
    stream = batches(run.plan, range(first, run.steps), settings.input.engine)
    with closing(stream), tqdm(initial=first, total=run.steps, unit="step", dynamic_ncols=True, disable=None) as bar:
        for step in range(first + 1, run.steps + 1):
            with meter.waiting_for_input():
                batch = next(stream)
            phase = phase_at(settings.optimizer, step - 1, run.steps)
            state, metrics = run.step(state, batch, phase)
            meter.add(metrics)
            bar.update()

            stopping = bool(signals) and step < run.steps
            validating = step == run.steps or step % run.eval_every == 0
            saving = step == run.steps or stopping or time.monotonic() - saved_at >= settings.checkpoint_seconds
            logging_now = validating or step in (1, first + 1) or step % settings.log_every == 0
            if logging_now:
                numbers = meter.summary() | {"learning_rate": peak_rate * float(np.asarray(phase.rate))}
                if numbers["skipped"]:
                    log.warning(f"{numbers['skipped']} steps up to step {step} were not finite, and were skipped.")
                if validating:
                    numbers |= _validate(run, state, step, logs)
                logs.write_numbers(step, numbers)
                bar.set_postfix_str(_brief(numbers))
                if validating or (bar.disable and time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES):
                    log.info(f"Step {step}/{run.steps}: {_brief(numbers)}")
                    said_at = time.monotonic()
                meter.restart()
            if saving:
                checkpoints.save(run.workdir, step, state)
                saved_at = time.monotonic()
            if stopping:
                log.info(f"Saved step {step}. Run the same command to go on.")
                raise Interrupted(signals[0])


def _validate(run: Run, state: TrainState, step: int, logs: Logs) -> dict[str, float | None]:
    model = Model(run.info, jax.device_get(state.generator_variables))
    metrics = evaluate_model(run.predictor(model), run.validation, label_boxes(run.validation), "labels").metrics
    previews = draw_previews(run.method.generator, model, run.validation)
    for name, pixels in previews.items():
        logs.write_picture(step, name, pixels)
    if run_folder.keep_if_best(run.workdir, model, metrics | {"step": step}):
        write_image(run.workdir / run_folder.PREVIEW_FILE, np.vstack(list(previews.values())))
    return {name: metrics[name] for name in ("AP", "AP50", "AP75", "AR", "PCK")}


def _brief(numbers: dict[str, float | None]) -> str:
    forms = {
        "heatmap_loss": "heatmap loss {:.4f}",
        "k": "k {:.3f}",
        "examples_per_second": "{:.1f} examples/s",
        "AP": "AP {:.3f}",
        "PCK": "PCK {:.3f}",
    }
    return ", ".join(form.format(numbers[name]) for name, form in forms.items() if numbers.get(name) is not None)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can save first. A second one acts at once."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(number: int, _frame: object) -> None:
        received.append(number)
        restore()

    for number in previous:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
