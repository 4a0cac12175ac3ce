"""What every way of running the networks provides."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.media.crops import Crops

Decoder = Literal["highest", "fields"]  # which of its peaks a joint takes
Precision = Literal["auto", "bfloat16", "float32"]
FindBoxes = Callable[[np.ndarray, np.ndarray], Any]  # as `networks.find_boxes`, with its weights


class Joints(NamedTuple):
    """A bottom-up model gives each picture's k peaks, (n, k, joints, ...), and pair scores, (n, limbs, k, k)."""

    cells: Any  # (n, joints, 2)
    scores: Any  # (n, joints)
    limb_scores: Any = None  # (n, limbs), or None where the model has no fields


def check_finite(found: Joints) -> None:
    if not (np.isfinite(found.cells).all() and np.isfinite(found.scores).all()):
        raise UserError("The model predicts values that are not finite. Train it again with a lower learning rate.")


class Route(Protocol):
    precision: str  # the lowest that its products use
    batch_size: int

    def find_maps(self, crops: Crops) -> dict[str, np.ndarray]:
        """The `heatmaps` and any `fields` of one batch."""

    def find_joints(self, batches: Iterable[Crops], flip_test: bool, decoder: Decoder) -> Iterator[Joints]:
        """The joints of each batch, which holds at most `batch_size` crops."""
