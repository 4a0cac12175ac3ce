"""Orbax checkpoints of the train state. The step is the checkpoint's name, and the input follows from the step."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.training.method import TrainState

CHECKPOINT_FOLDER = "checkpoints"

_KEPT = 2


def latest_step(workdir: Path) -> int | None:
    # Orbax renames a checkpoint to its bare step only once it is whole.
    return max((int(path.name) for path in workdir.glob(f"{CHECKPOINT_FOLDER}/*") if path.name.isdigit()), default=None)


def save(workdir: Path, step: int, state: TrainState) -> None:
    # As NumPy arrays, the state is tied to no set of devices.
    with _checkpointer(workdir) as checkpointer:
        checkpointer.save(step, _stored(state), force=True)


def restore(workdir: Path, step: int, like: TrainState) -> TrainState:
    path = workdir / CHECKPOINT_FOLDER / str(step)
    remedy = "Delete it to resume from the one before, or choose another --workdir."
    try:
        with _checkpointer(workdir) as checkpointer:
            state = like.replace(**checkpointer.load(step, _stored(like)))
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise UserError(f"The checkpoint {path} is damaged ({type(error).__name__}). {remedy}") from error
    if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, like):  # Orbax does not check
        raise UserError(f"The checkpoint {path} is of another network. {remedy}")
    return state


def _stored(state: TrainState) -> dict[str, Any]:
    """The state's parts by name. One with no frozen weights has no entry for them."""
    return jax.device_get({name: part for name, part in vars(state).items() if name != "base" or part})


def _checkpointer(workdir: Path) -> Any:
    from orbax.checkpoint import v1  # takes a second, which a mistyped command need not wait for

    return v1.training.Checkpointer(
        workdir.absolute() / CHECKPOINT_FOLDER,
        preservation_policy=v1.training.preservation_policies.LatestN(_KEPT),
        cleanup_tmp_directories=True,
    )
