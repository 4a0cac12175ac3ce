"""From settings to the parts of a run. Every mistake that can be found before compiling is found here."""

from dataclasses import replace

import jax
import numpy as np

from kbof_jax.core import hosts
from kbof_jax.core.crop import Size
from kbof_jax.core.errors import UserError, amount, first_few
from kbof_jax.core.skeleton import COCO, Skeleton
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.marks import join_marks, split_marks
from kbof_jax.models.arithmetic import Arithmetic, choose_arithmetic
from kbof_jax.models.discriminator import Discriminator
from kbof_jax.models.generator import Generator
from kbof_jax.models.specs import GeneratorSpec
from kbof_jax.pipeline.batches import check_engine
from kbof_jax.pipeline.plan import Plan
from kbof_jax.pipeline.scene_plan import ScenePlan
from kbof_jax.training.fitting import fit_input_size, fit_scene_size, fit_steps
from kbof_jax.training.method import Method
from kbof_jax.training.optimizers import make_optimizers
from kbof_jax.training.settings import PLACES, Settings
from kbof_jax.weights.model_info import Mode, ModelInfo


def choose_batch_size(settings: Settings, stored: int | None = None) -> int:
    """The global batch. A resumed run keeps the one that is `stored`."""
    devices, parts = jax.device_count(), settings.accumulation
    size = stored or settings.batch_size or devices * (8 if jax.default_backend() == "cpu" else 32)
    if size % (shares := devices * parts):
        sharers = amount(devices, "device") + (f" with config.accumulation={parts}" if parts > 1 else "")
        if stored:
            fitting = min((count for count in range(1, size + 1) if not size % count), key=lambda n: abs(n - shares))
            raise UserError(
                f"This run's batch is {size}, which {sharers} cannot share equally. Resume it with a number of devices "
                f"that, times config.accumulation, divides {size}, such as {fitting}."
            )
        nearest = shares * max(1, round(size / shares))
        raise UserError(f"config.batch_size is {size}, which {sharers} cannot share equally. Try {nearest}.")
    if size == parts and settings.model.head.kind != "off" and not settings.fixed_batch_stats:
        raise UserError(
            f"config.batch_size is {size}{f' in {parts} parts' * (parts > 1)}, but the heads normalise a pooled value "
            f"over at least two examples. Try {2 * size}."
        )
    return size


def describe_model(settings: Settings, training: Dataset | None, followed: ModelInfo | None = None) -> ModelInfo:
    """The model to train on this data, or on generated figures. It has the network of `followed`, if that is given."""
    model, augment, skeleton = settings.model, settings.augment, training.skeleton if training else COCO
    spec, sigma, size = model.spec(), model.sigma, model.input_size
    if followed:
        spec, sigma = followed.generator, followed.sigma
        size = size or (followed.input_size if followed.mode == model.mode else None)
    if size is None:
        size = _fit_size(model.mode, training, max(settings.size_multiples(spec.backbone).values()))
    settings.check_input_size(spec.backbone, size)
    if model.mode == "bottom_up":
        _check_grouping(spec, skeleton, training)
    return ModelInfo(
        spec if skeleton.limbs else replace(spec, fields="off"),  # a single joint has no limb
        skeleton,
        size,
        sigma,
        training_data="",
        trained_on_mirrors=augment.enabled and augment.flip > 0 and skeleton.mirror_joints is not None,
        mode=model.mode,
        default_boxes="detect" if training and skeleton.is_human else "whole",
    )


def _fit_size(mode: Mode, training: Dataset | None, multiple: int) -> Size:
    if mode == "bottom_up":
        return fit_scene_size(
            training.picture_sizes[training.labelled_pictures] if training else np.ones((1, 2)), multiple
        )
    return fit_input_size(training.subjects.boxes if training else np.ones((1, 4)), multiple)


def _check_grouping(spec: GeneratorSpec, skeleton: Skeleton, training: Dataset | None) -> None:
    if skeleton.limbs and not spec.field_directions:
        raise UserError("A bottom-up model groups joints by their fields. Set config.model.fields=two_way.")
    if apart := [joint for joint, hops in zip(skeleton.joints, skeleton.hops[0], strict=True) if np.isinf(hops)]:
        raise UserError(
            f"A bottom-up model groups joints along limbs, but none lead from {skeleton.joints[0]} to "
            f"{first_few(apart)}. Add some with --skeleton FILE; `kbof check` writes one to edit."
        )
    if training and training.format == "MPII":
        raise UserError("MPII labels only some of each picture's people, so it cannot train a bottom-up model.")
    if training and len(training.category_ids) > 1:
        raise UserError(f"A bottom-up model does not tell the categories of {training.name} apart. Pass --category.")


def with_training_data(info: ModelInfo, training: Dataset) -> ModelInfo:
    marks = [picture.mark for picture in training.subject_pictures]
    pictures = join_marks(split_marks(info.training_pictures) + marks)
    return replace(info, training_data=training.name, training_pictures=pictures)


def make_method(settings: Settings, info: ModelInfo, batch_size: int, arithmetic: Arithmetic | None = None) -> Method:
    """For this machine's devices, unless the `arithmetic` of others is given."""
    arithmetic, discriminator = arithmetic or choose_arithmetic(settings.precision), settings.discriminator_spec()
    return Method(
        Generator(info.generator, info.skeleton, arithmetic, settings.remat),
        Discriminator(discriminator, arithmetic, settings.remat) if discriminator else None,
        *make_optimizers(settings.optimizer, batch_size),
        sigma=info.sigma,
        weights=settings.loss,
        vary_colour=settings.augment.enabled and settings.augment.colour > 0,
        accumulation=settings.accumulation,
        fixed_batch_stats=settings.fixed_batch_stats,
    )


def make_plan(settings: Settings, info: ModelInfo, training: Dataset, batch_size: int) -> Plan:
    sizes = info.input_size, info.map_size, batch_size
    kind = ScenePlan if info.mode == "bottom_up" else Plan
    return kind(training, settings.augment, *sizes, settings.seed, share=hosts.share(batch_size))


def count_steps(settings: Settings, plan: Plan) -> int | None:
    """The run's length, or None where it is given in minutes."""
    if settings.minutes:
        return None
    if settings.steps:
        return settings.steps
    if settings.epochs:
        return plan.steps_for(settings.epochs)
    return fit_steps(len(plan.examples), plan.batch_size)


def check_settings(settings: Settings) -> None:
    """What the settings ask of this machine, and of the other hosts."""
    hosts.require_same(
        {f"config.{key}": value for key, value in settings.flat().items() if key not in PLACES}
        | {"JAX": jax.__version__}
        | {"devices": f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"}
        | {"precision": choose_arithmetic(settings.precision).operands}
    )
    check_engine(settings.input.engine)
    if settings.batch_size:  # otherwise a run that resumes has its own
        choose_batch_size(settings)
    if not settings.data and not settings.figures.training:
        raise UserError("This recipe needs labelled pictures. Pass --data with a data set's folder.")
