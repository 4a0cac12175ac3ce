"""The whole method learns. These are the slow tests."""

import json

from scripts.first_people import write_first_people
from tests.helpers import kbof


def train(folder, *words):
    done = kbof("train", *words, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "runs/demo/metrics.json").read_text()), done


def test_the_demo_learns_unseen_figures_and_prints_nothing_foreign(tmp_path):
    metrics, done = train(tmp_path, "--steps", 300)
    assert metrics["AP"] >= 0.7 and f"AP {metrics['AP']:.3f}" in done.stdout
    assert (tmp_path / "runs/demo/predictions.png").stat().st_size > 10_000
    assert all(line.startswith(("Drawing", "Compiling", "Step")) for line in done.stderr.splitlines()), done.stderr
    scored = kbof("eval", "--model", "runs/demo", "--data", "runs/demo/figures", "--out", "scores", cwd=tmp_path)
    assert scored.returncode == 0, scored.stderr
    assert abs(json.loads((tmp_path / "scores/metrics.json").read_text())["AP"] - metrics["AP"]) < 0.005


def test_32_real_people_are_memorised(coco_small, tmp_path):
    write_first_people(coco_small / "annotations/person_keypoints_train2017.json", tmp_path / "people", 32)
    metrics, _ = train(
        tmp_path,
        *("--config", "demo", "--data", "people", "--images", coco_small / "train2017", "--steps", 500),
        *("--config.batch_size=8", "--config.augment.enabled=false", "--config.model.input_size=128,96"),
    )
    assert metrics["protocol"]["subjects"] == 32 and metrics["AP"] >= 0.9
