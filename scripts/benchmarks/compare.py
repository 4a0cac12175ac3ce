"""Time training, prediction and the input beside PyTorch. Each row is a process of its own, and they take turns."""

import argparse
import json
import math
import os
import platform
import queue
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from suites import HERE, SUITES, Rows, Setting

PEER_ENVIRONMENT = HERE.parents[1] / ".venv-peer"
PEER_PACKAGES = ("torch", "torchvision", "timm", "opencv-python-headless")
SECONDS_A_TURN = 3.0
_MOST_GROWTH = 8


class Row:
    """One worker process. It sleeps between its turns."""

    def __init__(self, name: str, command: list[Any], cache: Path) -> None:
        self.name, self.steps_a_turn = name, 1
        self.rates: list[float] = []
        self.facts: dict[str, Any] = {}
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # the rows share one GPU
        environment["KBOF_COMPILED"] = tempfile.mkdtemp(dir=cache)  # so that the first step includes compilation
        self.process: Any = subprocess.Popen(
            [str(word) for word in command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self._results: queue.Queue[dict[str, Any] | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self.process.stdout:
            if line.startswith("RESULT "):
                self._results.put(json.loads(line.removeprefix("RESULT ")))
        self._results.put(None)

    def become_ready(self, deadline: float) -> str | None:
        """Wait for the first steps. Returns why the row cannot be measured, if it cannot."""
        try:
            facts = self._results.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            self.process.kill()
            return "it was not ready within --max-seconds"
        self.facts = facts or {}
        return None if facts else "it failed, with the error above"

    def take_turn(self, batch_size: int) -> None:
        print(self.steps_a_turn, file=self.process.stdin, flush=True)
        result = self._results.get()
        if result is None:
            raise SystemExit(f"{self.name} failed, with the error above.")
        self.facts |= result
        self.rates.append(self.steps_a_turn * batch_size / result["seconds"])
        self.steps_a_turn = max(1, round(self.steps_a_turn * min(_MOST_GROWTH, SECONDS_A_TURN / result["seconds"])))

    def find_pace(self, batch_size: int) -> None:
        """How many steps make a turn. It grows by stages, as a step whose batch is waiting takes no time."""
        before = 0
        while self.steps_a_turn >= _MOST_GROWTH * before:
            before = self.steps_a_turn
            self.take_turn(batch_size)
        self.rates.clear()

    def finish(self) -> None:
        self.process.stdin.close()
        self.facts |= self._results.get() or {}
        self.process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--data", type=Path, help="COCO labels and photos for the input (default: generated ones)")
    parser.add_argument("--peer-python", help="an interpreter with torch and timm (default: find or install one)")
    parser.add_argument("--batch-size", type=int, help="default: 64 on a GPU; on a CPU 8, and 32 for the input")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each row (default: 7)")
    parser.add_argument("--max-seconds", type=float, default=560, help="for each suite; slower rows are left out")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"There is no suite {unknown.pop()}. Choose from: {', '.join(SUITES)}.")

    peer, (device, processor, has_bfloat16) = options.peer_python or find_peer(), describe_device()
    measured, is_complete = {}, True
    for name in options.suites or SUITES:
        suite, deadline = SUITES[name], time.monotonic() + options.max_seconds
        batch_size = options.batch_size or (suite.cpu_batch_size if device == "cpu" else 64)
        with tempfile.TemporaryDirectory() as scratch:
            setting = Setting(peer, device, has_bfloat16, options.data, Path(scratch))
            rows, left_out = measure(suite.rows(setting), setting, batch_size, options.rounds, deadline)
        print(f"\n{suite.title}, batch {batch_size}, on {processor}\n")
        print_table(rows)
        for row_name, reason in left_out.items():
            print(f"\n{row_name}: not measured, as {reason}.")
        is_complete &= not left_out
        measured[name] = {row.name: row.facts | {"images_per_second": row.rates} for row in rows}
        if options.json:
            options.json.write_text(json.dumps({"processor": processor, "suites": measured}))
    if device == "cpu":
        print("\nHRNet-W32 training and prediction on one GPU: not measured, as JAX found none.")
    raise SystemExit(not is_complete)


def measure(
    commands: Rows, setting: Setting, batch_size: int, rounds: int, deadline: float
) -> tuple[list[Row], dict[str, str]]:
    """The rows that were measured, and why each other one was not."""

    def launch(name: str) -> Row:
        return Row(name, [*commands[name], batch_size], setting.scratch)

    # On a GPU the rows compile side by side to save time. On a CPU that would distort their first steps.
    launched = {name: launch(name) for name in commands if setting.device != "cpu"}
    rows, left_out = [], {}
    for name in commands:
        print(f"Waiting for the first steps of: {name}", file=sys.stderr)
        row = launched.get(name) or launch(name)
        if reason := row.become_ready(deadline - (rounds + 1) * len(commands) * SECONDS_A_TURN):
            left_out[name] = reason
        else:
            rows.append(row)
    for row in rows:
        row.find_pace(batch_size)
    for round_number in range(1, rounds + 1):
        print(f"Round {round_number} of {rounds}", file=sys.stderr)
        for row in rows:
            row.take_turn(batch_size)
    for row in rows:
        row.finish()
    return rows, left_out


def print_table(rows: list[Row]) -> None:
    """Medians over the rounds, with the least and greatest. Ratios are taken within each round."""
    peers = [row for row in rows if row.name.startswith("PyTorch")]
    shipped = next((row for row in peers if "channels-last" not in row.name), None)
    best = max(peers, key=lambda row: statistics.median(row.rates), default=None)

    def spread(values: list[float], places: int) -> str:
        return f"{statistics.median(values):.{places}f} ({min(values):.{places}f}-{max(values):.{places}f})"

    def ratio(row: Row, peer: Row | None) -> str:
        return spread([a / b for a, b in zip(row.rates, peer.rates, strict=True)], 2) if peer else "not measured"

    print("| | Precision | Parameters, M | GFLOP | Images/s | x shipped | x best | First step, s | Memory, GB |")
    print("|---" * 9 + "|")
    for row in rows:
        facts = row.facts
        size = f"{facts['parameters'] / 1e6:.2f} | {facts['operations'] / 1e9:.1f}" if "parameters" in facts else " | "
        print(
            f"| {row.name} | {facts.get('precision', '')} | {size} | {spread(row.rates, 1)} "
            f"| {ratio(row, shipped)} | {ratio(row, best)} | {facts['first_step_seconds']:.0f} "
            f"| {facts.get('host_bytes', math.nan) / 1e9:.1f} |"
        )
    print("\n" + ", ".join(sorted({row.facts["library"] for row in rows if "library" in row.facts})), flush=True)


def describe_device() -> tuple[str, str, bool]:
    """PyTorch's name for JAX's default device, its description, and whether it has bfloat16."""
    probe = (
        "import jax; from kbof_jax.models.arithmetic import choose_arithmetic as choose;"
        "print(jax.default_backend(), jax.devices()[0].device_kind, choose().bfloat16, sep='|')"
    )
    backend, kind, bfloat16 = subprocess.check_output([sys.executable, "-c", probe], text=True).strip().split("|")
    if backend == "tpu":
        raise SystemExit("The PyTorch peer runs on CPUs and CUDA GPUs only.")
    if backend == "gpu":
        return "cuda", kind, bfloat16 == "True"
    cpuinfo = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", cpuinfo, re.MULTILINE))
    name = f"{fields.get('model name', platform.machine())} (family {fields.get('cpu family', 'unknown')})"
    return "cpu", f"{os.cpu_count()} cores of {name}", bfloat16 == "True"


def find_peer() -> str:
    """An interpreter with torch and timm. Failing that, make one: torch stays out of the project's environment."""
    own = PEER_ENVIRONMENT / "bin" / "python"
    probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ('torch', 'timm'))))"
    for python in (sys.executable, "python3", *([str(own)] if own.exists() else [])):
        if subprocess.run([python, "-c", probe]).returncode == 0:
            return python
    print(f"Installing PyTorch and timm, several GB, into {PEER_ENVIRONMENT}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
    if subprocess.run([own, "-m", "pip", "install", "--quiet", "--no-compile", *PEER_PACKAGES]).returncode:
        raise SystemExit("PyTorch could not be installed. Name an interpreter that has it with --peer-python.")
    return str(own)


if __name__ == "__main__":
    main()
