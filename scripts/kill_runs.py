"""Kills a run with SIGKILL again and again, and checks that it ends as one left alone, to the bit.

Usage: python scripts/kill_runs.py [--kills N] [--kill-seed N] [FLAGS OF kbof train ...], by default on the demo.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from orbax.checkpoint import v1 as orbax

from kbof_jax.weights.model_file import load_model
from kbof_jax.weights.model_info import MODEL_FILE

_MOMENTS = ("start-up", "a save", "training", "a save", "a validation")
_USABLE_SHARE = 0.8  # of the steps, so that the run cannot end before its last kill


class Trial(NamedTuple):
    workdir: Path
    flags: list[str]

    def start(self) -> subprocess.Popen:
        kbof = Path(sys.executable).with_name("kbof")
        often = ["--config.checkpoint_seconds=0.3", "--config.log_every=1"]
        own_cache = {"JAX_COMPILATION_CACHE_DIR": str(self.workdir.with_suffix(".cache"))}  # kills may hit its writes
        with self.workdir.with_suffix(".out").open("a") as output:
            words = [str(kbof), "train", "--workdir", str(self.workdir), *often, *self.flags]
            return subprocess.Popen(words, stdout=output, stderr=output, env=own_cache | dict(os.environ))

    def log(self) -> list[dict]:
        path = self.workdir / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def logged_steps(self) -> int:
        path = self.workdir / "metrics.jsonl"
        return path.read_bytes().count(b"\n") if path.exists() else 0

    def unfinished_saves(self) -> set[str]:
        return {path.name for path in self.workdir.glob("checkpoints/*tmp*")}

    def wait(self, process: subprocess.Popen, condition: Callable[[], object] | None = None) -> None:
        """Until the condition holds, or without one until the run has ended well."""
        while process.poll() is None and not (condition and condition()):
            time.sleep(0.002)
        if process.returncode != (None if condition else 0):
            sys.exit(f"The run ended with status {process.returncode}:\n{self.workdir.with_suffix('.out').read_text()}")

    def result(self) -> dict[str, object]:
        log = self.log()
        state = orbax.load(self.workdir / "checkpoints" / str(log[-1]["step"]))
        return {
            **{part: [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)] for part, tree in state.items()},
            **{name: (self.workdir / name).read_bytes() for name in (MODEL_FILE, "metrics.json")},
            "logged losses": [(line["step"], line["heatmap_loss"], line.get("AP")) for line in log],
        }


def kill(trial: Trial, moment: str, step: int, start_seconds: float, validations: list[int]) -> None:
    stale, process = trial.unfinished_saves(), trial.start()
    if moment == "start-up":
        time.sleep(random.uniform(0, start_seconds))
    else:
        step = max(step, trial.logged_steps() + 1)
        if moment == "a validation":  # whose line is written after it
            step = min((later - 1 for later in validations[:-1] if later > step), default=step)
        trial.wait(process, lambda: trial.logged_steps() >= step)
        if moment == "a save":
            trial.wait(process, lambda: trial.unfinished_saves() - stale)
        time.sleep(random.uniform(0, 0.03))
    process.kill()
    process.wait()
    if (trial.workdir / MODEL_FILE).exists():
        load_model(trial.workdir)  # raises unless it is whole
    cut_short = ", and cut a save short" if trial.unfinished_saves() - stale else ""
    print(f"Killed during {moment}, with {trial.logged_steps()} steps logged{cut_short}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--kill-seed", type=int, default=0)
    options, flags = parser.parse_known_args()
    random.seed(options.kill_seed)
    with tempfile.TemporaryDirectory() as folder:
        alone, killed = Trial(Path(folder, "alone"), flags), Trial(Path(folder, "killed"), flags)
        started, process = time.monotonic(), alone.start()
        alone.wait(process, alone.logged_steps)
        start_seconds = time.monotonic() - started
        alone.wait(process)
        validations = [line["step"] for line in alone.log() if "AP" in line or "PCKh" in line]
        steps = sorted(random.sample(range(1, int(_USABLE_SHARE * validations[-1])), options.kills))
        for number, step in enumerate(steps):
            kill(killed, _MOMENTS[number % len(_MOMENTS)], step, start_seconds, validations)
        killed.wait(killed.start())
        expected, found = alone.result(), killed.result()
    if different := [name for name in expected if expected[name] != found[name]]:
        sys.exit(f"After {options.kills} kills, these differ: {', '.join(different)}.")
    print(f"After {options.kills} kills, these are identical: {', '.join(expected)}.")


if __name__ == "__main__":
    main()
