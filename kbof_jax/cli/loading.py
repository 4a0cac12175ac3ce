"""The model and the data that commands are given."""

from argparse import Namespace
from typing import TYPE_CHECKING

from kbof_jax.datasets.source import Source

if TYPE_CHECKING:
    from kbof_jax.inference.pose_model import PoseModel


def source_of(options: Namespace) -> Source:
    return Source(options.data, options.images, options.skeleton, options.category)


def load_pose_model(options: Namespace) -> PoseModel:
    from kbof_jax.inference.pose_model import open_model  # a mistyped command need not wait for this

    detector = options.detector_size, options.detector_threshold
    return open_model(options.model, options.precision, *detector, options.decoder, options.input_size)
