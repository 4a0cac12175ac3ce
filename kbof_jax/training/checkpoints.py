"""Orbax checkpoints of the train state. The step is the checkpoint's name, and the input follows from the step."""

import errno
import logging
import os
import re
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from kbof_jax.core import hosts
from kbof_jax.core.checksum import checksum
from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.process import release_free_memory
from kbof_jax.training.method import TrainState

log = logging.getLogger(__name__)

CHECKPOINT_FOLDER = "checkpoints"

_KEPT = 2
_DAMAGE = (errno.ENOENT, errno.EIO)  # any other failure of the system says nothing about the checkpoint
_SHARE_BEFORE_VALIDATION = 0.1  # of the interval, as a validation can fail, or outlast a pre-emption's notice
_OPTIONAL_PARTS = ("base", "average")


def saved_steps(workdir: Path) -> list[int]:
    """Newest first. Orbax renames a checkpoint to its bare step only once it is whole."""
    names = [path.name for path in workdir.glob(f"{CHECKPOINT_FOLDER}/*")]
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


class Saver:
    """Copies the state to the host, then writes it while training goes on. Every host calls its methods."""

    def __init__(self, workdir: Path, saved_step: int, seconds: float) -> None:
        self._workdir, self._step, self._seconds = workdir, saved_step, seconds
        self._orbax, self._thread = _Orbax(), ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._saved_at = time.monotonic()

    def is_due(self, validating: bool = False) -> bool:
        """Raises if the last save has failed. A slow disk delays the next save, and not the next step."""
        if self._writing and not self._writing.done():
            return False
        self._wait()
        return time.monotonic() - self._saved_at >= self._seconds * (_SHARE_BEFORE_VALIDATION if validating else 1)

    def start(self, step: int, state: TrainState) -> None:
        if step == self._step:
            return
        self._wait()
        parts = jax.tree.map(np.array, _parts(state))  # a copy, as the next step overwrites the state
        if hosts.count() > 1 and len(set(hosts.gather(f"saving step {step}", checksum(parts)))) > 1:
            raise UserError(
                f"The hosts hold different weights at step {step}, so it was not saved. Look for a faulty device or "
                "for machines of different kinds, then run again to resume."
            )
        if hosts.index() == 0:
            self._writing = self._thread.submit(self._write, step, parts)
        self._step, self._saved_at = step, time.monotonic()

    def finish(self, step: int, state: TrainState) -> None:
        """Return once this step is on the disk."""
        self.start(step, state)
        hosts.from_first(f"writing step {step}", self._wait)

    def close(self) -> None:
        self._thread.shutdown()

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, step: int, parts: dict[str, Any]) -> None:
        try:
            self._orbax.save(self._workdir, step, parts)
        except Exception as error:  # Orbax and TensorStore raise many kinds
            code = _system_error(error)
            raise OSError(f"step {step} was not saved ({os.strerror(code) if code else error})") from error
        finally:
            for leftover in self._workdir.glob(f"{CHECKPOINT_FOLDER}/*.orbax-checkpoint-tmp*"):
                shutil.rmtree(leftover, ignore_errors=True)  # or it would keep a full disk full
        release_free_memory()


def restore(workdir: Path, steps: list[int], like: TrainState) -> tuple[TrainState, int]:
    """The newest of these checkpoints that every host can read whole, and its step. Newer ones are set aside."""
    orbax, faults = _Orbax(), dict[int, str]()
    for step in steps:
        try:
            state, fault = orbax.load(_path(workdir, step), like), ""
        except Exception as error:  # Orbax and TensorStore raise many kinds
            if (code := _system_error(error)) and code not in _DAMAGE:
                raise OSError(f"step {step} cannot be read just now ({os.strerror(code)})") from error
            fault = str(error) if isinstance(error, UserError) else f"it cannot be read: {type(error).__name__}"
        if not (fault := max(hosts.gather(f"restoring step {step}", fault))):
            for newer, cause in faults.items():
                _set_aside(_path(workdir, newer), cause)
            return state, step
        faults[step] = fault
    causes = first_few([f"{step} ({cause})" for step, cause in faults.items()])
    raise UserError(
        f"Every checkpoint in {workdir / CHECKPOINT_FOLDER} is damaged: {causes}. Restore one from a copy, or choose "
        "another --workdir."
    )


@hosts.first_only
def _set_aside(path: Path, cause: str) -> None:
    aside = path.with_suffix(".damaged")
    shutil.rmtree(aside, ignore_errors=True)
    path.rename(aside)
    log.warning(f"The checkpoint {path} is damaged ({cause}). The one before is used; you may delete {aside}.")


class _Orbax:
    """Orbax for this host alone. Its own barriers would hold the others for 20 minutes after a failed write."""

    def __init__(self) -> None:
        from orbax.checkpoint import v1  # takes a second, which a mistyped command need not wait for

        self._v1, self._context = v1, v1.Context()
        self._context.multiprocessing.primary_host = jax.process_index()
        self._context.multiprocessing.active_processes = {jax.process_index()}

    def save(self, workdir: Path, step: int, parts: dict[str, Any]) -> None:
        # Through a Checkpointer, as `v1.save` would wait for the other hosts all the same.
        folder, training = workdir.absolute() / CHECKPOINT_FOLDER, self._v1.training
        policy = training.preservation_policies.LatestN(_KEPT)
        with training.Checkpointer(
            folder,
            context=self._context,
            preservation_policy=policy,
            cleanup_tmp_directories=True,
            lightweight_initialize=True,
        ) as checkpointer:
            checkpointer.save(step, parts, force=True, custom_metadata={"checksum": checksum(parts)})

    def load(self, path: Path, like: TrainState) -> TrainState:
        """Orbax checks neither shapes nor content."""
        with self._context:
            stored = self._v1.metadata(path.absolute())
            wanted = _parts(like.averaging("average" in stored.metadata))
            parts = self._v1.load(path.absolute(), wanted)
        if jax.tree.map(np.shape, parts) != jax.tree.map(np.shape, wanted):
            raise UserError("it is of another network")
        if stored.init_timestamp_nsecs is None:  # Orbax passes over a broken file, which holds the checksum too
            raise UserError("its metadata cannot be read")
        if stored.custom_metadata and stored.custom_metadata["checksum"] != checksum(parts):  # format 1 has none
            raise UserError("its checksum is wrong")
        return like.replace(**parts)


def _path(workdir: Path, step: int) -> Path:
    return workdir / CHECKPOINT_FOLDER / str(step)


def _parts(state: TrainState) -> dict[str, Any]:
    """The state's parts by name. As NumPy arrays, they are tied to no set of devices."""
    return jax.device_get({name: part for name, part in vars(state).items() if name not in _OPTIONAL_PARTS or part})


def _system_error(error: Exception) -> int | None:
    """The error number behind a failed read or write. TensorStore gives it among pages of detail."""
    found = re.search(r"os_error_code='(\d+)'", str(error))
    return int(found[1]) if found else errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)
