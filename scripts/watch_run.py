"""Trains, and reports the memory over the run and the time that checkpoints take from it.

Usage: python scripts/watch_run.py [FLAGS OF kbof train ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

_PARTS = 10
_NEIGHBOURS = 10


def watch(workdir: Path, flags: list[str]) -> tuple[np.ndarray, set[int]]:
    """Rows of the step under way, the resident bytes and whether a save is under way; and the steps that were saved."""
    words = [str(Path(sys.executable).with_name("kbof")), "train", "--workdir", str(workdir), "--config.log_every=1"]
    process, samples, saved, log = psutil.Popen([*words, *flags]), [], set[int](), workdir / "metrics.jsonl"
    while process.poll() is None:
        step = 1 + (log.read_bytes().count(b"\n") if log.exists() else 0)
        names = [path.name for path in workdir.glob("checkpoints/*")]
        samples.append((step, process.memory_info().rss, not all(name.isdecimal() for name in names)))
        saved |= {int(name) for name in names if name.isdecimal()}
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    return np.array(samples), saved


def report_memory(samples: np.ndarray, steps: int) -> None:
    print("Steps        median GB  peak GB")
    for part in np.array_split(np.arange(2, steps + 1), _PARTS):
        memory = samples[np.isin(samples[:, 0], part), 1] / 1e9
        print(f"{part[0]:>5}-{part[-1]:<6} {np.median(memory):9.3f} {memory.max():8.3f}")


def report_saves(samples: np.ndarray, saved: set[int], seconds: np.ndarray) -> None:
    """A save costs what the steps during it took beyond those before it. The last save holds up no step."""
    if np.diff([0, *sorted(saved)[:-1]]).min(initial=len(seconds)) <= _NEIGHBOURS:
        print(f"The {len(saved)} saves lie too close together to be timed.")
        return
    costs, busy = [], set(samples[samples[:, 2] > 0, 0])
    for step in sorted(saved)[:-1]:
        end = step + 1
        while end + 1 in busy:
            end += 1
        during = seconds[step : end + 1]  # and one more, in which old checkpoints are deleted
        costs.append(during.sum() - len(during) * np.median(seconds[step - _NEIGHBOURS : step]))
    listed = ", ".join(f"{cost:.2f}" for cost in costs)
    print(f"Saves took [{listed}] s from {seconds.sum():.0f} s of steps: {sum(costs) / seconds.sum():.2%}.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        workdir = Path(folder)
        samples, saved = watch(workdir, sys.argv[1:])
        config = json.loads((workdir / "config.json").read_text())
        speeds = [json.loads(line)["examples_per_second"] for line in (workdir / "metrics.jsonl").open()]
    report_memory(samples, config["steps"])
    report_saves(samples, saved, config["batch_size"] / np.array(speeds))


if __name__ == "__main__":
    main()
