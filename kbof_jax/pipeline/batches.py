"""A plan, carried out by an input engine."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from importlib.util import find_spec
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from kbof_jax.core.errors import UserError
from kbof_jax.media.crops import CropRequest, Crops, cut_crops
from kbof_jax.pipeline.plan import Plan, PlannedBatch

Engine = Literal["tfdata", "opencv"]


class Batch(NamedTuple):
    """All that the host sends to the device for one step."""

    crops: ArrayLike  # (n, height, width, 3), RGB uint8
    keypoints: ArrayLike  # (n, joints, 2), in map cells
    labelled: ArrayLike  # (n, joints), bool
    colour: ArrayLike  # (n, 3): factors for brightness, contrast and saturation
    erased: ArrayLike | None = None  # (n, 4): a rectangle's left, top, right and bottom, as shares of the crop
    # Bottom-up batches have an axis of people before that of the joints, and these too.
    to_picture: ArrayLike | None = None  # (n, 2, 3): from map cells to shares of the picture's sides
    unlabelled: ArrayLike | None = None  # (n, boxes, 4): the corners of crowds and unlabelled people, in those shares


def check_engine(engine: Engine) -> None:
    if engine == "tfdata" and find_spec("tensorflow") is None:
        raise UserError("The tf.data input needs TensorFlow. Install it, or pass --config.input.engine=opencv.")


def blank_batch(plan: Plan) -> Batch:
    """A batch of the right shapes and types, to compile for."""
    return _with_crops(plan.batch(0), np.zeros((plan.own_batch_size, *plan.crop_size, 3), np.uint8))


def batches(plan: Plan, steps: range, engine: Engine) -> Generator[Batch]:
    """The batches of these steps. Both engines give the same ones, within rounding."""
    waiting: deque[PlannedBatch] = deque()

    def requests() -> Iterator[CropRequest]:
        for step in steps:
            planned = plan.batch(step)
            waiting.append(planned)
            yield planned.request

    if engine == "tfdata":
        from kbof_jax.pipeline import tfdata

        stream = tfdata.cut_crops(requests(), plan.crop_size, plan.own_batch_size)
    else:
        stream = cut_crops(requests(), plan.crop_size)
    with closing(stream):
        for crops in stream:
            yield _with_crops(waiting.popleft(), crops)


def _with_crops(planned: PlannedBatch, crops: Crops) -> Batch:
    return Batch(crops, **{name: part for name, part in planned._asdict().items() if name != "request"})
