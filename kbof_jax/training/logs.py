"""Where a run reports to: `metrics.jsonl`, TensorBoard and the terminal."""

import json
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import image
from tqdm import tqdm

from kbof_jax.core import hosts
from kbof_jax.core.files import as_json, make_folder, write_atomically
from kbof_jax.evaluation.scoring import headlines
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
    """The first host's. Opening them after `done` steps drops whatever an interrupted run logged beyond that."""

    @hosts.first_only
    def __init__(self, workdir: Path, done: int, steps: int) -> None:
        self._path, self._steps, self._said_at = workdir / LOG_FILE, steps, -math.inf
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        write_atomically(self._path, b"".join(line for line in lines if _step_of(line) <= done))
        make_folder(folder := workdir.absolute() / "tensorboard")
        # Unlike SummaryWriter, this has no queue for a kill to lose and no thread to hang, and closes on a full disk.
        self._events = RecordWriter(str(folder / f"events.out.tfevents.{time.time():.6f}"))
        self._add_event(0, file_version="brain.Event:2")
        self._add_event(done + 1, session_log=SessionLog(status=SessionLog.START))  # hides earlier events from here on
        self._bar = tqdm(initial=done, total=steps, unit="step", dynamic_ncols=True, leave=False, disable=None)

    @hosts.first_only
    def count_step(self) -> None:
        self._bar.update()

    @hosts.first_only
    def write_numbers(self, step: int, numbers: Mapping[str, float | None]) -> None:
        with self._path.open("ab") as file:
            file.write(as_json({"step": step, **numbers}, indent=None))
        known = {name: value for name, value in numbers.items() if value is not None}
        values = [Summary.Value(tag=name, simple_value=value) for name, value in known.items()]
        self._add_event(step, summary=Summary(value=values))

        brief = ", ".join(form.format(known[name]) for name, form in _BRIEF.items() if name in known)
        self._bar.set_postfix_str(brief)
        if headlines(known) or (self._bar.disable and time.monotonic() - self._said_at >= _SECONDS_BETWEEN_LINES):
            log.info(f"Step {step}/{self._steps}: {brief}")
            self._said_at = time.monotonic()

    def write_picture(self, step: int, name: str, pixels: Pixels) -> None:
        self._add_event(step, summary=image(name, pixels, dataformats="HWC"))

    @hosts.first_only
    def close(self) -> None:
        self._bar.close()
        self._events.close()

    def _add_event(self, step: int, **content: Any) -> None:
        self._events.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._events.flush()


def _step_of(line: bytes) -> float:
    """Infinite for a line that a kill, a full disk or a power cut has spoilt."""
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else math.inf
    except ValueError:
        return math.inf
