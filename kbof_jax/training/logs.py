"""Where a run reports to: `metrics.jsonl`, TensorBoard and the terminal."""

import json
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter
from tqdm import tqdm

from kbof_jax.core.files import write_atomically
from kbof_jax.evaluation.report import headlines
from kbof_jax.media.images import Pixels

log = logging.getLogger(__name__)

LOG_FILE = "metrics.jsonl"

_SECONDS_BETWEEN_LINES = 30  # where there is no terminal for a progress bar
_BRIEF = {
    "heatmap_loss": "heatmap loss {:.4f}",
    "k": "k {:.3f}",
    "examples_per_second": "{:.1f} examples/s",
    "AP": "AP {:.3f}",
    "PCK": "PCK {:.3f}",
    "PCKh": "PCKh {:.1f}",
}


class Logs:
    """Opening them after `done` steps drops whatever an interrupted run logged beyond that."""

    def __init__(self, workdir: Path, done: int, steps: int) -> None:
        self._path, self._steps, self._said_at = workdir / LOG_FILE, steps, -math.inf
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        kept = [line for line in lines if line.endswith(b"\n") and json.loads(line)["step"] <= done]
        write_atomically(self._path, b"".join(kept))
        self._events = SummaryWriter(str(workdir.absolute() / "tensorboard"), purge_step=done + 1)
        self._bar = tqdm(initial=done, total=steps, unit="step", dynamic_ncols=True, leave=False, disable=None)

    def count_step(self) -> None:
        self._bar.update()

    def write_numbers(self, step: int, numbers: Mapping[str, float | None]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **numbers}, allow_nan=False) + "\n")
        known = {name: value for name, value in numbers.items() if value is not None}
        for name, value in known.items():
            self._events.add_scalar(name, value, step)
        self._events.flush()

        if known["skipped"]:
            log.warning(f"{known['skipped']} steps up to step {step} were not finite, and were skipped.")
        brief = ", ".join(form.format(known[name]) for name, form in _BRIEF.items() if name in known)
        self._bar.set_postfix_str(brief)
        if headlines(known) or (self._bar.disable and time.monotonic() - self._said_at >= _SECONDS_BETWEEN_LINES):
            log.info(f"Step {step}/{self._steps}: {brief}")
            self._said_at = time.monotonic()

    def write_picture(self, step: int, name: str, pixels: Pixels) -> None:
        self._events.add_image(name, pixels, step, dataformats="HWC")

    def close(self) -> None:
        self._bar.close()
        self._events.close()
