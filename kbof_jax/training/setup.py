"""From settings to the parts of a run. Every mistake that can be found before compiling is found here."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.datasets.checks import check_subjects
from kbof_jax.datasets.layout import open_for_training
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.marks import join_marks, split_marks
from kbof_jax.models.arithmetic import choose_arithmetic
from kbof_jax.models.discriminator import Discriminator
from kbof_jax.models.generator import Generator
from kbof_jax.pipeline.batches import check_engine
from kbof_jax.training.method import Method
from kbof_jax.training.optimizers import make_optimizers
from kbof_jax.training.settings import Settings
from kbof_jax.weights.model_file import ModelInfo

log = logging.getLogger(__name__)


def choose_batch_size(wanted: int | None) -> int:
    devices = jax.local_device_count()
    size = wanted or devices * (8 if jax.default_backend() == "cpu" else 32)
    if size % devices:
        nearest = devices * max(1, round(size / devices))
        raise UserError(f"config.batch_size is {size}, which {devices} devices cannot share equally. Try {nearest}.")
    return size


def open_data(data: Path, settings: Settings) -> tuple[Dataset, Dataset]:
    """The checked training and validation splits."""
    splits = open_for_training(data, Path(settings.images) if settings.images else None, settings.seed)
    training, validation = (check_subjects(split) for split in splits)
    if settings.model.fields != "off" and not training.skeleton.limbs:
        raise UserError(
            f"{training.name} names no limbs, and fields need them. "
            "Add a 'skeleton' list to its category, or pass --config.model.fields=off."
        )
    for note in dict.fromkeys(f"{split.name}: {note}" for split in (training, validation) for note in split.notes):
        log.warning(note)
    return training, validation


def describe_model(settings: Settings, skeleton: Skeleton) -> ModelInfo:
    model, augment = settings.model, settings.augment
    mirrors = augment.enabled and augment.flip > 0 and skeleton.mirror_joints is not None
    boxes: Any = "detect" if settings.data and skeleton.is_human else "whole"
    return ModelInfo(model.spec(), skeleton, model.input_size, model.sigma, "", mirrors, default_boxes=boxes)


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
        sigma=settings.model.sigma,
        weights=settings.loss,
        vary_colour=settings.augment.enabled and settings.augment.colour > 0,
    )


def check_settings(settings: Settings) -> None:
    """What the settings ask of this machine."""
    check_engine(settings.input.engine)
    choose_batch_size(settings.batch_size)
    if not settings.data and not settings.figures.training:
        raise UserError("This recipe needs labelled pictures. Pass --data with a data set's folder.")
    for name, path in (("data", settings.data), ("images", settings.images)):
        if path is not None and not Path(path).exists():
            raise UserError(f"{path} does not exist. Check the path given as --{name}.")
