"""Time prediction on one photo, from the command line and from Python, and watch memory over a folder.

Usage: python scripts/time_prediction.py PHOTO [FOLDER]. Memory is read from /proc, so that part needs Linux.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import kbof_jax

KBOF = Path(sys.executable).with_name("kbof")


def report(name: str, work: Callable[[], object], repeats: int) -> None:
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    first, *later = seconds
    print(f"{name}: {statistics.median(later):.3f} s ({min(later):.3f} to {max(later):.3f}); at first {first:.2f} s")


def watch_memory(command: list[str | Path]) -> None:
    samples, started = [], time.perf_counter()
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                samples.append(int(found[1]) * 1024 / 1e9)
            time.sleep(1)
    peaks = ", ".join(f"{samples[(len(samples) - 1) * tenth // 10]:.2f}" for tenth in range(1, 11))
    print(f"Peak memory after each tenth of {time.perf_counter() - started:.0f} s, in GB: {peaks}")


def main(photo: str, folder: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as out:
        command: list[str | Path] = [KBOF, "predict", "--out", out]
        report("The whole command", lambda: subprocess.run([*command, photo], check=True, capture_output=True), 5)
        model = kbof_jax.load("starter")
        report("The photo, in a running process", lambda: model.predict(photo), 15)
        poses = model.predict(photo)
        pixels = model.draw(photo, poses[:0])
        report(f"One of its {len(poses)} crops", lambda: model.predict(pixels, boxes=poses.boxes[:1]), 15)
        if folder:
            watch_memory([*command, folder])


if __name__ == "__main__":
    main(*sys.argv[1:])
