"""Starting or resuming a run: everything up to its first step."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

import jax

from kbof_jax.core import hosts
from kbof_jax.core.checksum import checksum
from kbof_jax.datasets.figures import write_figures
from kbof_jax.datasets.records import Dataset
from kbof_jax.evaluation.unseen import leave_out, trained_on
from kbof_jax.inference.jax_route import JaxRoute
from kbof_jax.inference.predictor import Predictor, make_predictor
from kbof_jax.media.marks import join_marks
from kbof_jax.pipeline.batches import blank_batch
from kbof_jax.pipeline.plan import Plan
from kbof_jax.pipeline.scene_plan import ScenePlan
from kbof_jax.training import checkpoints, run_folder, setup
from kbof_jax.training.data import Pair, notes_of, open_data
from kbof_jax.training.method import Method, TrainState, initial_state
from kbof_jax.training.parallel import CompiledStep
from kbof_jax.training.resuming import (
    check_same_data,
    check_same_pictures,
    check_same_settings,
    with_stored_discriminator,
)
from kbof_jax.training.settings import Settings
from kbof_jax.training.start import followed_model, load_start
from kbof_jax.weights.model_file import Model
from kbof_jax.weights.model_info import ModelInfo, load_info
from kbof_jax.weights.torch_layers import fill

log = logging.getLogger(__name__)

_VALIDATIONS = 5
_MAX_EPOCHS_BETWEEN_VALIDATIONS = 10
_MIN_STEPS_BETWEEN_VALIDATIONS = 100


@dataclass(frozen=True)
class Run:
    settings: Settings
    workdir: Path
    info: ModelInfo
    method: Method
    step: CompiledStep
    plan: Plan
    validation: Dataset
    steps: int | None  # None until `settings.minutes` has been turned into steps

    def eval_every(self, steps: int) -> int:
        longest = max(1000, self.plan.steps_for(_MAX_EPOCHS_BETWEEN_VALIDATIONS))
        default = max(_MIN_STEPS_BETWEEN_VALIDATIONS, min(math.ceil(steps / _VALIDATIONS), longest))
        return self.settings.eval_every or default

    def predictor(self, model: Model) -> Predictor:
        return make_predictor(model.info, JaxRoute(model, self.method.generator.arithmetic))

    def write_config(self, steps: int) -> None:
        run_folder.write_config(
            self.workdir,
            replace(self.settings, steps=steps, batch_size=self.plan.batch_size),
            device_count=jax.device_count(),
            host_count=hosts.count(),
            data_fingerprints=[self.plan.dataset.fingerprint(), self.validation.fingerprint()],
            validation_images=self.validation.image_ids,
            validation_pictures=join_marks(picture.mark for picture in self.validation.subject_pictures),
        )


def open_run(settings: Settings, workdir: Path, splits: Pair | None) -> tuple[Run, TrainState, int] | None:
    """The run in a locked folder, its state, and the number of steps already done; or None if it has finished."""
    stored = run_folder.read_started_run(workdir)
    saved = hosts.from_first("listing checkpoints", lambda: checkpoints.saved_steps(workdir))
    if stored:
        settings = with_stored_discriminator(stored, settings)
        check_same_settings(stored, workdir, settings)
        check_same_data(stored, workdir, splits)
    else:
        run_folder.write_config(workdir, settings)  # marks the folder as a run's before anything else goes into it
    if stored and saved and saved[0] >= stored["steps"]:
        load_info(workdir)  # raises if the model is gone or cut short
        log.info(f"{workdir} has already finished its {saved[0]} steps.")
        return None
    batch_size = setup.choose_batch_size(settings, stored["batch_size"] if stored else None)

    info = run_folder.read_model_info(workdir) if saved else None
    if info is None:
        info = setup.describe_model(settings, splits[0] if splits else None, followed_model(settings))
    elif splits:
        check_same_pictures(splits[0], info.training_pictures, workdir)
        if stored and "validation_pictures" in stored:  # format 1 has none
            check_same_pictures(splits[1], stored["validation_pictures"], workdir)
    if not saved:
        info, tensors = load_start(settings.init, info)
    training, validation = splits or _figures(settings, workdir)
    info = setup.with_training_data(info, training)
    for note in notes_of((training, leave_out(validation, trained_on(info, validation))[0])):
        log.warning(note)
    method = setup.make_method(settings, info, batch_size)
    state, done = initial_state(method, info, settings.seed), 0
    if stored and saved:
        state, done = checkpoints.restore(workdir, saved, like=state)
        log.info(f"Resuming after step {done}.")
        if (parts := stored.get("accumulation", 1)) != settings.accumulation:
            log.warning(f"config.accumulation was {parts}, so batch statistics now cover other examples than before.")
    else:
        state = state.with_generator_variables(fill(state.generator_variables, tensors, settings.init))
    state = state.averaging(settings.optimizer.average_decay > 0)
    if hosts.count() > 1:
        labels = [training.fingerprint(), validation.fingerprint()]
        hosts.require_same({"their labels": labels, "their first weights": checksum(state)})
    run_folder.write_model_info(workdir, info)

    plan = setup.make_plan(settings, info, training, batch_size)
    _announce(method, plan, state)
    step = CompiledStep(method, jax.devices(), state, blank_batch(plan))
    plan = plan.with_patches() if settings.input.patches else plan  # while the step compiles
    steps = stored["steps"] if stored else setup.count_steps(settings, plan)
    return Run(settings, workdir, info, method, step, plan, validation, steps), state, done


def _announce(method: Method, plan: Plan, state: TrainState) -> None:
    weights = sum(leaf.size for leaf in jax.tree.leaves(state.generator.params))
    parts = f" in {method.accumulation} parts" if method.accumulation > 1 else ""
    pictures = f" in {len(plan.examples)} pictures" if isinstance(plan, ScenePlan) else ""
    spread = f" of {hosts.count()} hosts" if hosts.count() > 1 else ""
    log.info(
        f"Compiling to train {weights / 1e6:.2f} M weights on {len(plan.dataset.subjects)} subjects{pictures}, "
        f"{plan.batch_size} a step{parts}, in crops of {plan.crop_size[0]}x{plan.crop_size[1]}, on "
        f"{jax.device_count()} x {jax.devices()[0].device_kind}{spread} in {method.generator.arithmetic.operands}."
    )


def _figures(settings: Settings, workdir: Path) -> Pair:
    scenes = settings.model.mode == "bottom_up"
    kind = "scenes" if scenes else "figures"
    log.info(f"Drawing {settings.figures.training} {kind} to train on and {settings.figures.validation} to test on.")
    folder = workdir / run_folder.FIGURES_FOLDER
    counts = settings.figures.training, settings.figures.validation
    hosts.from_first("drawing figures", lambda: write_figures(folder, *counts, settings.seed, scenes))
    return open_data(folder, settings)
