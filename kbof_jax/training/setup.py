"""From settings to the parts of a run. Every mistake that can be found before compiling is found here."""

from dataclasses import replace

import jax
import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.marks import join_marks, split_marks
from kbof_jax.models.arithmetic import choose_arithmetic
from kbof_jax.models.discriminator import Discriminator
from kbof_jax.models.generator import Generator
from kbof_jax.pipeline.batches import check_engine
from kbof_jax.pipeline.plan import Plan
from kbof_jax.training.fitting import fit_input_size, fit_steps
from kbof_jax.training.method import Method
from kbof_jax.training.optimizers import make_optimizers
from kbof_jax.training.settings import Settings
from kbof_jax.weights.model_file import ModelInfo


def choose_batch_size(wanted: int | None) -> int:
    devices = jax.local_device_count()
    size = wanted or devices * (8 if jax.default_backend() == "cpu" else 32)
    if size % devices:
        nearest = devices * max(1, round(size / devices))
        raise UserError(f"config.batch_size is {size}, which {devices} devices cannot share equally. Try {nearest}.")
    return size


def describe_model(settings: Settings, training: Dataset | None, followed: ModelInfo | None = None) -> ModelInfo:
    """The model to train on this data, or on generated figures. It has the network of `followed`, if that is given."""
    model, augment, skeleton = settings.model, settings.augment, training.skeleton if training else COCO
    spec, sigma, size = model.spec(), model.sigma, model.input_size
    if followed:
        spec, sigma, size = followed.generator, followed.sigma, size or followed.input_size
        settings.check_input_size(spec.backbone, size)
    elif size is None:
        boxes = training.subjects.boxes if training else np.ones((1, 4))
        size = fit_input_size(boxes, max(settings.size_multiples(spec.backbone).values()))
    return ModelInfo(
        spec if skeleton.limbs else replace(spec, fields="off"),  # a single joint has no limb
        skeleton,
        size,
        sigma,
        training_data="",
        trained_on_mirrors=augment.enabled and augment.flip > 0 and skeleton.mirror_joints is not None,
        default_boxes="detect" if training and skeleton.is_human else "whole",
    )


def with_training_data(info: ModelInfo, training: Dataset) -> ModelInfo:
    marks = [training.pictures[index].mark for index in training.subjects.pictures]
    pictures = join_marks(split_marks(info.training_pictures) + marks)
    return replace(info, training_data=training.name, training_pictures=pictures)


def make_method(settings: Settings, info: ModelInfo, batch_size: int) -> Method:
    arithmetic, discriminator = choose_arithmetic(settings.precision), settings.discriminator_spec()
    return Method(
        Generator(info.generator, info.skeleton, arithmetic),
        Discriminator(discriminator, arithmetic) if discriminator else None,
        *make_optimizers(settings.optimizer, batch_size),
        sigma=info.sigma,
        weights=settings.loss,
        vary_colour=settings.augment.enabled and settings.augment.colour > 0,
    )


def make_plan(settings: Settings, info: ModelInfo, training: Dataset, batch_size: int) -> Plan:
    return Plan(training, settings.augment, info.input_size, info.map_size, batch_size, settings.seed)


def count_steps(settings: Settings, plan: Plan) -> int | None:
    """The run's length, or None where it is given in minutes."""
    if settings.minutes:
        return None
    if settings.steps:
        return settings.steps
    if settings.epochs:
        return plan.steps_for(settings.epochs)
    return fit_steps(len(plan.dataset.subjects), plan.batch_size)


def check_settings(settings: Settings) -> None:
    """What the settings ask of this machine."""
    check_engine(settings.input.engine)
    choose_batch_size(settings.batch_size)
    if not settings.data and not settings.figures.training:
        raise UserError("This recipe needs labelled pictures. Pass --data with a data set's folder.")
