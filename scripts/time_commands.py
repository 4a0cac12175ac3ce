"""Times every command and the Python surface on small and large generated inputs, start-up included.

Usage: python scripts/time_commands.py PHOTO. Each command runs twice: with empty caches, then with those it filled.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

KBOF = Path(sys.executable).with_name("kbof")

_DATA_SETS = ((10, 1, 5), (10, 50, 133), (10_000, 1, 133))  # pictures, people in each, joints
_SIZE = 320, 240
_PYTHON = "import sys, kbof_jax; kbof_jax.load(sys.argv[1]).predict(sys.argv[2])"

Job = tuple[str, str, list[Any]]  # what runs, on what, and its command; OUT stands for a new path


def write_data(folder: Path, pictures: int, people: int, joints: int) -> None:
    random, images, annotations = np.random.default_rng(0), [], []
    (folder / "images").mkdir(parents=True)
    for number in range(pictures):
        pixels = cv2.resize(random.integers(0, 256, (12, 16, 3), np.uint8), _SIZE)
        cv2.imwrite(str(folder / "images" / f"{number}.jpg"), pixels)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": _SIZE[0], "height": _SIZE[1]})
        for corner in random.uniform(0, np.subtract(_SIZE, 100), (people, 2)).round(1):
            points = np.column_stack([corner + random.uniform(0, 100, (joints, 2)).round(1), np.full(joints, 2)])
            subject = {"image_id": number, "bbox": [*corner, 100, 100], "keypoints": points.ravel().tolist()}
            annotations.append(subject | {"category_id": 1, "area": 5000, "iscrowd": 0})
    annotations = [subject | {"id": number + 1} for number, subject in enumerate(annotations)]
    chain = [[joint, joint + 1] for joint in range(1, joints)]
    categories = [{"id": 1, "name": "thing", "keypoints": [f"point{n}" for n in range(joints)], "skeleton": chain}]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(labels))


def photo_jobs(photo: Path, scratch: Path) -> Iterator[Job]:
    pixels: Any = cv2.imread(str(photo))
    for name, area in (("a thumbnail", 128 * 96), ("24 megapixels", 24e6)):
        path, scale = scratch / f"{name}.jpg", (area / pixels[..., 0].size) ** 0.5
        cv2.imwrite(str(path), cv2.resize(pixels, None, fx=scale, fy=scale))
        yield "`predict`", name, [KBOF, "predict", path, "--out", "OUT"]
        yield "`load().predict()`", name, [sys.executable, "-c", _PYTHON, "starter", path]
    for count in (1, 50):
        boxes = scratch / f"{count}.json"
        entries = [{"file_name": photo.name, "bbox": [8 * n, 20, 120, 300], "score": 1} for n in range(count)]
        boxes.write_text(json.dumps(entries))
        yield "`predict --boxes`", f"{count} in a photo", [KBOF, "predict", photo, "--boxes", boxes, "--out", "OUT"]
    yield "`export`", "`starter`", [KBOF, "export", "--model", "starter", "--out", "OUT.onnx"]


def data_jobs(pictures: int, people: int, joints: int, scratch: Path) -> Iterator[Job]:
    data, name = scratch / "data", f"{pictures:,} files, {people} in each, {joints} joints"
    write_data(data, pictures, people, joints)
    yield "`check`", name, [KBOF, "check", data, "--out", "OUT"]
    yield "`prepare`", name, [KBOF, "prepare", data, "--out", "OUT"]
    yield "`train`", name, [KBOF, "train", "--config", "demo", "--data", data, "--steps", 10, "--workdir", "OUT"]
    model = scratch / "train-1"
    yield "`eval`", name, [KBOF, "eval", "--model", model, "--data", data, "--out", "OUT"]
    yield "`predict`", name, [KBOF, "predict", data / "images", "--model", model, "--boxes", data, "--out", "OUT"]
    yield "`load().predict()`", name, [sys.executable, "-c", _PYTHON, model, data / "images"]
    yield "`export --int8`", name, [KBOF, "export", "--model", model, "--int8", "--data", data, "--out", "OUT.onnx"]


def run_jobs(jobs: Iterator[Job], scratch: Path) -> None:
    for number, (work, name, command) in enumerate(jobs):
        caches = dict.fromkeys(("KBOF_COMPILED", "JAX_COMPILATION_CACHE_DIR"), str(scratch / f"cache-{number}"))
        seconds = []
        for turn in range(2):
            out = str(scratch / f"{'train' if 'train' in command else number}-{turn}")
            words = [word.replace("OUT", out) if word in ("OUT", "OUT.onnx") else str(word) for word in command]
            with tempfile.TemporaryFile("w+") as output:
                started = time.perf_counter()
                process = subprocess.Popen(words, stdout=output, stderr=output, env=os.environ | caches)
                _, status, usage = os.wait4(process.pid, 0)
                seconds.append(time.perf_counter() - started)
                if status:
                    output.seek(0)
                    raise SystemExit(f"{' '.join(words)} failed:\n{output.read()}")
        peak = usage.ru_maxrss * 1024 / 1e9  # of the second run, on Linux
        print(f"| {work} | {name} | {seconds[0]:.1f} | {seconds[1]:.1f} | {peak:.1f} |", flush=True)


def main(photo: str) -> None:
    print("| | Input | First run, s | Second run, s | Memory, GB |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        run_jobs(photo_jobs(Path(photo), Path(scratch)), Path(scratch))
    for sizes in _DATA_SETS:
        with tempfile.TemporaryDirectory() as scratch:
            run_jobs(data_jobs(*sizes, Path(scratch)), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
