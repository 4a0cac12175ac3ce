"""`metrics.jsonl` and TensorBoard events."""

import json
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from kbof_jax.core.files import write_atomically
from kbof_jax.media.images import Pixels

LOG_FILE = "metrics.jsonl"


class Logs:
    """Opening them at a step drops whatever an interrupted run logged after it."""

    def __init__(self, workdir: Path, step: int) -> None:
        self._path = workdir / LOG_FILE
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        kept = [line for line in lines if line.endswith(b"\n") and json.loads(line)["step"] <= step]
        write_atomically(self._path, b"".join(kept))
        self._events = SummaryWriter(str(workdir.absolute() / "tensorboard"), purge_step=step + 1)

    def write_numbers(self, step: int, numbers: Mapping[str, float | None]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **numbers}, allow_nan=False) + "\n")
        for name, value in numbers.items():
            if value is not None:
                self._events.add_scalar(name, value, step)
        self._events.flush()

    def write_picture(self, step: int, name: str, pixels: Pixels) -> None:
        self._events.add_image(name, pixels, step, dataformats="HWC")

    def close(self) -> None:
        self._events.close()
