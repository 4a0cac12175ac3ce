import json
import os
import shutil
import signal
import subprocess

import pytest
from tensorboardX.proto.event_pb2 import Event

from kbof_jax.weights.model_file import load_model
from tests.helpers import (
    KBOF,
    STORED,
    assert_trees_close,
    kbof,
    last_state,
    log_of,
    read_labels,
    save_json,
    small_flags,
    succeed,
    wait_for_step,
)

STEPS = 150


def train_words(figures, workdir, **changes):
    return ["train", *small_flags(**changes), "--data", figures, "--workdir", workdir, "--steps", STEPS]


def stop_after(words, workdir, steps, signal_number):
    process = subprocess.Popen([KBOF, *map(str, words)], stderr=subprocess.DEVNULL)
    wait_for_step(workdir, steps, process)
    process.send_signal(signal_number)
    return process.wait(timeout=120)


@pytest.fixture(scope="module")
def finished(figures, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    succeed(*train_words(figures, workdir))
    return workdir


def test_a_run_writes_its_files(finished):
    lines = log_of(finished)
    assert [line["step"] for line in lines] == list(range(1, STEPS + 1))
    assert [line["step"] for line in lines if "AP" in line] == [100, STEPS]
    for name in ("heatmap_loss", "field_loss", "adversarial_loss", "real_loss", "fake_loss", "learning_rate"):
        assert lines[-1][name] > 0
    assert lines[-1]["heatmap_loss"] < lines[0]["heatmap_loss"] / 2 and 0 <= lines[-1]["input_wait"] <= 1
    assert all(line["k"] == 0 for line in lines[: STEPS // 10])
    config = json.loads((finished / "config.json").read_text())
    assert (config["steps"], config["batch_size"], config["device_count"]) == (STEPS, 4, 1)

    events, tags = next((finished / "tensorboard").iterdir()).read_bytes(), set()
    while events:
        size = int.from_bytes(events[:8], "little")
        tags |= {value.tag for value in Event.FromString(events[12 : 12 + size]).summary.value}
        events = events[16 + size :]
    assert {"heatmap_loss", "k", "AP", "poses", "heatmaps", "fields"} <= tags


def test_eval_repeats_the_runs_scores(finished, figures, tmp_path):
    succeed("eval", "--model", finished, "--data", figures, "--out", tmp_path)
    during, after = (json.loads((folder / "metrics.json").read_text()) for folder in (finished, tmp_path))
    if during["protocol"]["precision"] == "float32":
        assert during == after | {"step": during["step"]}
    else:  # validation rounds as JAX does, and `eval` as the CPU's runtime does
        assert during["protocol"] | {"precision": ""} == after["protocol"] | {"precision": ""}
        assert (during["AP"], during["PCK"]) == pytest.approx((after["AP"], after["PCK"]), abs=0.05)


def test_a_finished_run_prints_its_result_and_changes_nothing(finished, figures):
    before = {path: path.read_bytes() for path in finished.glob("*.*") if path.name != ".lock"}
    assert "AP" in succeed(*train_words(figures, finished)).stdout
    assert before == {path: path.read_bytes() for path in before}


def test_other_labels_are_refused(finished, figures, tmp_path):
    copy, labels = shutil.copytree(figures, tmp_path / "copy"), read_labels(figures, "train")
    labels["annotations"][0]["keypoints"][0] += 1
    save_json(copy / "annotations/person_keypoints_train.json", labels)
    done = kbof(*train_words(copy, finished))
    assert done.returncode == 2 and "holds a run on other data" in done.stderr


def test_a_run_stopped_twice_ends_as_one_left_alone(finished, figures, tmp_path):
    words = train_words(figures, tmp_path)
    assert stop_after(words, tmp_path, 10, signal.SIGTERM) == 128 + signal.SIGTERM
    assert [int(path.name) for path in (tmp_path / "checkpoints").glob("[0-9]*")] == [log_of(tmp_path)[-1]["step"]]
    assert stop_after(words, tmp_path, len(log_of(tmp_path)) + 10, signal.SIGKILL) == -signal.SIGKILL
    assert "Resuming after step" in succeed(*words).stderr
    assert_trees_close(last_state(tmp_path), last_state(finished))
    assert [line["heatmap_loss"] for line in log_of(tmp_path)] == [line["heatmap_loss"] for line in log_of(finished)]


def test_the_stored_run_of_format_1_resumes_on_two_devices(tmp_path):
    """tests/stored/README.md says how it was made."""
    workdir = shutil.copytree(STORED / "run_v1", tmp_path / "run")
    stopped = log_of(workdir)[-1]
    flags = small_flags(**{"figures.training": 200, "figures.validation": 20, "log_every": 10, "precision": "float32"})
    succeed("train", *flags, "--steps", 1500, "--workdir", workdir, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})
    resumed = [line for line in log_of(workdir) if line["step"] > stopped["step"]]
    assert resumed[0]["heatmap_loss"] < 1.3 * stopped["heatmap_loss"] and resumed[-1]["step"] == 1500
    assert json.loads((workdir / "config.json").read_text())["device_count"] == 2


def test_the_stored_run_of_format_2_resumes_with_its_average(tmp_path):
    workdir = shutil.copytree(STORED / "run_v2", tmp_path / "run")
    stopped = log_of(workdir)[-1]
    flags = small_flags(**{"figures.training": 200, "figures.validation": 20, "log_every": 100, "precision": "float32"})
    changes = ["--config.accumulation=2", "--config.optimizer.average_decay=0.999"]
    said = succeed("train", *flags, *changes, "--steps", 1500, "--workdir", workdir).stderr
    last = log_of(workdir)[-1]
    assert "damaged" not in said and last["step"] == 1500 and last["heatmap_loss"] < 1.3 * stopped["heatmap_loss"]
    scores = {name: last[f"{name}_score"] for name in ("latest", "average")}
    best = json.loads((workdir / "metrics.json").read_text())
    assert round(last["AP"], 3) == max(scores.values()) > 0 and best["weights"] in scores


def test_minutes_fix_the_steps_and_init_loads_the_model(figures, tmp_path):
    flags = small_flags(**{"optimizer.learning_rate": 1e-9})
    words = ["train", *flags, "--data", figures, "--workdir", tmp_path, "--minutes", 0.15, "--init", STORED / "run_v1"]
    succeed(*words)
    assert json.loads((tmp_path / "config.json").read_text())["steps"] == log_of(tmp_path)[-1]["step"]
    assert_trees_close(
        load_model(tmp_path).variables["params"], load_model(STORED / "run_v1").variables["params"], 1e-4
    )
    assert "already finished" in succeed(*words).stderr


@pytest.mark.parametrize(
    ("switches", "absent"),
    [
        ({"loss.adversarial_weight": 0, "model.fields": "off", "optimizer.name": "rmsprop"}, ("real", "field")),
        ({"model.fields": "one_way", "model.heatmaps_first": "true", "augment.colour": 0.2, "augment.flip": 0}, ()),
    ],
)
def test_ablations_train_and_resume(figures, tmp_path, switches, absent):
    words = train_words(figures, tmp_path, **switches)
    assert stop_after(words, tmp_path, 10, signal.SIGINT) == 128 + signal.SIGINT
    assert "Resuming after step" in succeed(*words).stderr
    first, last = log_of(tmp_path)[0], log_of(tmp_path)[-1]
    assert last["step"] == STEPS and last["heatmap_loss"] < first["heatmap_loss"] / 2
    assert tuple(name for name in ("real", "field") if last[f"{name}_loss"] == 0) == absent
    assert json.loads((tmp_path / "metrics.json").read_text())["protocol"]["flip_test"] == (
        "augment.flip" not in switches
    )
