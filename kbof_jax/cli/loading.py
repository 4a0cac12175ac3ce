"""The model that `predict` and `eval` are given."""

from argparse import Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kbof_jax.inference.pose_model import PoseModel


def load_pose_model(options: Namespace) -> "PoseModel":
    from kbof_jax.inference.pose_model import load  # Flax takes a second, which a mistyped command need not wait for

    detector = {
        name: value for name, value in vars(options).items() if name.startswith("detector_") and value is not None
    }
    return load(options.model, options.precision, decoder=options.decoder, **detector)
