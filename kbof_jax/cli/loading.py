"""The model and the data that commands are given."""

from argparse import Namespace
from typing import TYPE_CHECKING

from kbof_jax.datasets.source import Source

if TYPE_CHECKING:
    from kbof_jax.inference.pose_model import PoseModel


def source_of(options: Namespace) -> Source:
    return Source(options.data, options.images, options.skeleton, options.category)


def load_pose_model(options: Namespace) -> PoseModel:
    from kbof_jax.inference.pose_model import load  # Flax takes a second, which a mistyped command need not wait for

    detector = {
        name: value for name, value in vars(options).items() if name.startswith("detector_") and value is not None
    }
    return load(options.model, options.precision, decoder=options.decoder, **detector)
