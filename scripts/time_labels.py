"""Times the reading of generated COCO label files, each in a process of its own.

Usage: python scripts/time_labels.py [PEOPLE ...], by default 15000, 150000 and 300000.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from kbof_jax.core.skeleton import COCO

_PEOPLE_PER_PICTURE = 2.3
_MASK_POINTS = 80  # which gives 150,000 people the 250 MB of COCO's training file


def write_labels(path: Path, people: int) -> None:
    random, pictures = np.random.default_rng(0), round(people / _PEOPLE_PER_PICTURE)
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(pictures)]
    annotations = [
        {
            "id": number,
            "image_id": int(random.integers(pictures)),
            "category_id": 1,
            "keypoints": np.column_stack([random.integers(0, 480, (17, 2)), np.full(17, 2)]).ravel().tolist(),
            "num_keypoints": 17,
            "segmentation": [random.uniform(0, 480, 2 * _MASK_POINTS).round(2).tolist()],
            "bbox": random.uniform(20, 240, 4).round(2).tolist(),
            "area": random.uniform(400, 40_000),
            "iscrowd": 0,
        }
        for number in range(people)
    ]
    categories = [{"id": 1, "name": "person", "keypoints": COCO.joints}]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    for image in images:  # the reader looks for each picture, but opens none
        (path.parent / str(image["file_name"])).touch()


def read_labels(path: Path) -> tuple[float, float]:
    """Seconds with the imports, and peak gigabytes on Linux."""
    started = time.perf_counter()
    from kbof_jax.datasets.source import Source
    from kbof_jax.datasets.splits import read_for_training

    read_for_training(Source(path))
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    for people in [int(word) for word in sys.argv[1:]] or [15_000, 150_000, 300_000]:
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as folder, fresh:
            path = Path(folder, "labels.json")
            fresh.submit(write_labels, path, people).result()
            seconds, gigabytes = fresh.submit(read_labels, path).result()
            print(f"{people:,} people, {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
