"""Time HRNet-W32 training at 256x192 beside PyTorch. Each row is a process of its own, and the rows take turns."""

import argparse
import json
import os
import platform
import queue
import re
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PEER_ENVIRONMENT = HERE.parents[1] / ".venv-peer"
SHIPPED, BEST, BASELINE = "PyTorch as shipped", "PyTorch, channels-last", "kbof hrnet_w32_baseline"
SECONDS_A_TURN = 3.0


class Row:
    """One worker process. It sleeps between its turns."""

    def __init__(self, name: str, command: list[Any]) -> None:
        self.name, self.steps_a_turn = name, 1
        self.rates: list[float] = []
        self.facts: dict[str, Any] = {}
        environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # the rows share one GPU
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
        self.steps_a_turn = max(1, round(SECONDS_A_TURN * self.steps_a_turn / result["seconds"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--peer-python", help="an interpreter with torch and timm (default: find or install one)")
    parser.add_argument("--batch-size", type=int, help="default: 8 on a CPU, 64 on a GPU")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each row (default: 7)")
    parser.add_argument("--max-seconds", type=float, default=560, help="leave out rows that would take longer")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args()

    peer = options.peer_python or find_peer()
    deadline = time.monotonic() + options.max_seconds
    device, processor, has_bfloat16 = describe_device()
    batch_size = options.batch_size or (8 if device == "cpu" else 64)
    commands = plan_rows(peer, device, has_bfloat16)
    timing_seconds = (options.rounds + 1) * len(commands) * SECONDS_A_TURN

    # On a GPU the rows compile side by side to save time. On a CPU that would distort their first steps.
    launched = {name: Row(name, [*command, batch_size]) for name, command in commands.items() if device != "cpu"}
    rows, left_out = [], {}
    for name, command in commands.items():
        print(f"Waiting for the first steps of: {name}", file=sys.stderr)
        row = launched.get(name) or Row(name, [*command, batch_size])
        if reason := row.become_ready(deadline - timing_seconds):
            left_out[name] = reason
        else:
            rows.append(row)
    for round_number in range(options.rounds + 1):
        print(f"Round {round_number} of {options.rounds}", file=sys.stderr)
        for row in rows:
            row.take_turn(batch_size)
    for row in rows:
        del row.rates[0]  # round 0 only finds how many steps make a turn
        row.process.communicate()

    print(f"\nHRNet-W32 training, 256x192, batch {batch_size}, on {processor}\n")
    print_table(rows)
    for name, reason in left_out.items():
        print(f"\n{name}: not measured, as {reason}.")
    if options.json:
        measured = {row.name: row.facts | {"images_per_second": row.rates} for row in rows}
        options.json.write_text(json.dumps({"processor": processor, "batch_size": batch_size, "rows": measured}))
    if SHIPPED in left_out or BASELINE in left_out:
        raise SystemExit(1)


def plan_rows(peer: str, device: str, has_bfloat16: bool) -> dict[str, list[Any]]:
    theirs, ours = [peer, HERE / "peer.py"], [sys.executable, HERE / "ours.py"]
    precision = "bfloat16" if has_bfloat16 else "float32"
    rows = {
        SHIPPED: [*theirs, "shipped", device],
        BASELINE: [*ours, "hrnet_w32_baseline", "auto"],
        BEST: [*theirs, f"tuned-{precision}", device],
    }
    if has_bfloat16:
        rows[f"{BASELINE}, float32"] = [*ours, "hrnet_w32_baseline", "float32"]
    rows["kbof coco_w32 (the whole method)"] = [*ours, "coco_w32", "auto"]
    if device == "cuda":
        rows[f"{BEST}, torch.compile"] = [*theirs, f"compiled-{precision}", device]
    return rows


def print_table(rows: list[Row]) -> None:
    """Medians over the rounds, with the least and greatest. Ratios are taken within each round."""
    shipped = next((row for row in rows if row.name == SHIPPED), None)
    peers = [row for row in rows if row.name.startswith("PyTorch")]
    best = max(peers, key=lambda row: statistics.median(row.rates), default=None)

    def spread(values: list[float]) -> str:
        return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"

    def ratio(row: Row, peer: Row | None) -> str:
        return spread([a / b for a, b in zip(row.rates, peer.rates, strict=True)]) if peer else "not measured"

    print("| | Precision | Parameters | Images/s | x shipped | x best PyTorch | First step, s | Host memory, GB |")
    print("|---" * 8 + "|")
    for row in rows:
        facts = row.facts
        print(
            f"| {row.name} | {facts['precision']} | {facts['parameters']:,} | {spread(row.rates)} "
            f"| {ratio(row, shipped)} | {ratio(row, best)} | {facts['first_step_seconds']:.0f} "
            f"| {facts['host_bytes'] / 1e9:.1f} |"
        )
    print("\n" + ", ".join(sorted({row.facts["library"] for row in rows})))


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
    probe = "import importlib.util as u, sys; sys.exit(not (u.find_spec('torch') and u.find_spec('timm')))"
    for python in (sys.executable, "python3", *([str(own)] if own.exists() else [])):
        if subprocess.run([python, "-c", probe]).returncode == 0:
            return python
    print(f"Installing PyTorch and timm, several GB, into {PEER_ENVIRONMENT}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
    if subprocess.run(
        [own, "-m", "pip", "install", "--quiet", "--no-compile", "torch", "torchvision", "timm"]
    ).returncode:
        raise SystemExit("PyTorch could not be installed. Name an interpreter that has it with --peer-python.")
    return str(own)


if __name__ == "__main__":
    main()
