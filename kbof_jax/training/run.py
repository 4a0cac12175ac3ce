"""Starting or resuming a run: everything up to its first step."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.datasets.figures import write_figures
from kbof_jax.datasets.records import Dataset
from kbof_jax.inference.top_down import TopDown
from kbof_jax.pipeline.batches import batches, check_engine
from kbof_jax.pipeline.plan import Plan
from kbof_jax.training import checkpoints, run_folder, setup
from kbof_jax.training.method import Method, TrainState, initial_state
from kbof_jax.training.parallel import CompiledStep
from kbof_jax.training.settings import Settings
from kbof_jax.training.steps import Phase
from kbof_jax.weights.model_file import Model, ModelInfo

log = logging.getLogger(__name__)

_VALIDATIONS = 5
_MAX_EPOCHS_BETWEEN_VALIDATIONS = 10


@dataclass(frozen=True)
class Run:
    settings: Settings
    workdir: Path
    info: ModelInfo
    method: Method
    step: CompiledStep
    plan: Plan
    validation: Dataset
    steps: int

    @property
    def eval_every(self) -> int:
        longest = max(1000, self.steps_for(_MAX_EPOCHS_BETWEEN_VALIDATIONS))
        return self.settings.eval_every or min(math.ceil(self.steps / _VALIDATIONS), longest)

    def steps_for(self, epochs: float) -> int:
        return math.ceil(epochs * len(self.plan.dataset.subjects) / self.plan.batch_size)

    def predictor(self, model: Model) -> TopDown:
        return TopDown(model, self.method.generator.arithmetic, flip_test=True)


@contextmanager
def open_run(settings: Settings, workdir: Path, started: float) -> Iterator[tuple[Run, TrainState, int]]:
    """Lock the folder, and yield the run, its state and the number of steps already done."""
    check_engine(settings.input.engine)
    setup.choose_batch_size(settings.batch_size)
    if not settings.data and not settings.figures.training:
        raise UserError("This recipe needs labelled pictures. Pass --data with a data set's folder.")
    splits = setup.open_data(Path(settings.data), settings) if settings.data else None
    setup.check_init(settings)

    with run_folder.locked(workdir):
        stored = run_folder.read_started_run(workdir, settings)
        if not stored:
            run_folder.write_config(workdir, settings)
        training, validation = splits or _figures(settings, workdir)
        fingerprints = [training.fingerprint(), validation.fingerprint()]
        if stored and stored["data_fingerprints"] != fingerprints:
            raise UserError(
                f"{workdir} holds a run on other data: the labels of {training.name} differ from those that it began "
                f"with ({stored['data'] or 'generated figures'}). Use those, or choose another --workdir."
            )
        batch_size = setup.choose_batch_size(stored["batch_size"] if stored else settings.batch_size)
        info = setup.describe_model(settings, training.skeleton, training.name)
        method = setup.make_method(settings, training.skeleton, batch_size)
        plan = Plan(training, settings.augment, info.input_size, info.map_size, batch_size, settings.seed)
        run = Run(settings, workdir, info, method, CompiledStep(method, jax.local_devices()), plan, validation, steps=0)

        done = checkpoints.latest_step(workdir) or 0
        if done:
            state = checkpoints.restore(workdir, done, initial_state(method, info, settings.seed))
        else:
            state = setup.starting_state(settings, method, info)
        if stored and done >= stored["steps"]:
            log.info(f"{workdir} has already finished its {done} steps.")
            yield replace(run, steps=done), state, done
            return

        log.info(_introduce(run, state) + (f"\nResuming after step {done}." if done else ""))
        run = replace(run, steps=stored["steps"] if stored else _count_steps(run, state, started))
        run_folder.write_config(
            workdir,
            replace(settings, steps=run.steps, batch_size=batch_size),
            device_count=jax.local_device_count(),
            data_fingerprints=fingerprints,
            validation_images=validation.image_ids,
        )
        yield run, state, done


def _figures(settings: Settings, workdir: Path) -> tuple[Dataset, Dataset]:
    log.info(f"Drawing {settings.figures.training} figures to train on and {settings.figures.validation} to test on.")
    folder = workdir / run_folder.FIGURES_FOLDER
    write_figures(folder, settings.figures.training, settings.figures.validation, settings.seed)
    return setup.open_data(folder, settings)


def _introduce(run: Run, state: TrainState) -> str:
    weights = sum(leaf.size for leaf in jax.tree.leaves(state.generator.params))
    return (
        f"Training {weights / 1e6:.2f} M weights on {len(run.plan.dataset.subjects)} subjects, "
        f"{run.plan.batch_size} a step, on {jax.local_device_count()} x {jax.local_devices()[0].device_kind} "
        f"in {run.method.generator.arithmetic.operands}. The first step compiles."
    )


def _count_steps(run: Run, state: TrainState, started: float) -> int:
    settings = run.settings
    if settings.minutes is None:
        return settings.steps or run.steps_for(settings.epochs)
    budget = 60 * settings.minutes
    step_seconds = _time_steps(run, state, seconds=min(15, budget / 50))
    validation_seconds = _time_validation(run, state)
    left = 0.97 * (started + budget - time.monotonic())  # the rest is for pictures and checkpoints

    def seconds(steps: int) -> float:
        return steps * step_seconds + math.ceil(steps / replace(run, steps=steps).eval_every) * validation_seconds

    steps = max(1, int(left / step_seconds))
    while steps > 1 and seconds(steps) > left:
        steps = int(0.99 * steps)
    if seconds(steps) > left:
        log.warning(f"Starting up and validating take more than {settings.minutes} minutes, so the run has one step.")
    log.info(f"A step takes {step_seconds:.3g} s, so {steps} steps fit into {settings.minutes:g} minutes.")
    return steps


def _time_steps(run: Run, state: TrainState, seconds: float) -> float:
    """Seconds for a step, timed on a copy of the state, so that the run equals one given its `steps`."""
    state = run.step.place(state)
    ends: list[float] = []
    with closing(batches(run.plan, range(10**9), run.settings.input.engine)) as stream:
        while len(ends) < 4 or ends[-1] - ends[1] < seconds:  # the first two steps compile and claim memory
            state, _ = jax.block_until_ready(run.step(state, next(stream), Phase(rate=0.0)))
            ends.append(time.perf_counter())
    return (ends[-1] - ends[1]) / (len(ends) - 2)


def _time_validation(run: Run, state: TrainState) -> float:
    predictor = run.predictor(Model(run.info, state.generator_variables))
    crops = np.zeros((predictor.batch_size, *run.info.input_size, 3), np.uint8)
    for _ in range(3):
        started = time.perf_counter()
        predictor.find_joints(crops).block_until_ready()
    return (time.perf_counter() - started) * math.ceil(len(run.validation.subjects) / predictor.batch_size)
