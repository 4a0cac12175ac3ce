"""Whatever goes wrong in mid-run is reported, and leaves a state from which the run ends as it would have."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kbof_jax.cli.main import main
from kbof_jax.pipeline.plan import Plan
from kbof_jax.training.checkpoints import saved_steps
from kbof_jax.weights.model_file import load_model
from tests.helpers import KBOF, assert_trees_close, last_state, log_of, small_flags, succeed, wait_for_step

STEPS = 600


def train_words(figures, workdir, steps=STEPS, **changes):
    flags = small_flags(**{"checkpoint_seconds": 0, "augment.colour": 0.1} | changes)
    return [str(word) for word in ("train", *flags, "--data", figures, "--workdir", workdir, "--steps", steps)]


def start(words):
    return subprocess.Popen([KBOF, *words], stderr=subprocess.PIPE, text=True)


def assert_ends_as(finished, workdir, words):
    said = succeed(*words).stderr
    assert "Resuming after step" in said
    assert_trees_close(last_state(workdir), last_state(finished))
    assert [line["step"] for line in log_of(workdir)] == list(range(1, STEPS + 1))
    return said


@pytest.fixture(scope="module")
def finished(figures, tmp_path_factory):
    succeed(*train_words(figures, workdir := tmp_path_factory.mktemp("finished")))
    return workdir


@pytest.fixture(scope="module")
def stopped(figures, tmp_path_factory):
    """With a model and two checkpoints."""
    workdir = tmp_path_factory.mktemp("stopped")
    wait_for_step(workdir, 120, process := start(train_words(figures, workdir)))
    process.terminate()
    process.communicate(timeout=120)
    assert len(saved_steps(workdir)) == 2
    return workdir


def test_a_run_killed_at_random_moments_ends_as_one_left_alone(figures):
    script = Path(__file__).parents[2] / "scripts" / "kill_runs.py"
    flags = [*small_flags(**{"augment.colour": 0.1}), "--data", figures, "--steps", "1500"]
    done = subprocess.run([sys.executable, script, "--kills", "5", *flags], capture_output=True, text=True)
    assert done.returncode == 0 and "are identical" in done.stdout, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_full_disk_is_reported_and_loses_nothing(finished, stopped, figures, tmp_path):
    """A limit on each file's size stands in for it: one below a checkpoint's, and one that fails every write."""
    workdir = shutil.copytree(stopped, tmp_path / "run")
    for limit in (100_000, 0):
        quiet = train_words(figures, workdir, eval_every=STEPS, checkpoint_seconds=0 if limit else 1000)
        wait_for_step(workdir, len(log_of(workdir)) + 1, process := start(quiet))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        said = process.communicate(timeout=120)[1]
        assert process.returncode == 2 and "Traceback" not in said, said
        assert (
            "File too large" in said and f"step {saved_steps(workdir)[0]} is untouched" in said and "free space" in said
        )
        assert len(saved_steps(workdir)) == 2
        load_model(workdir)
    assert_ends_as(finished, workdir, train_words(figures, workdir))


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(finished, stopped, figures, tmp_path):
    workdir = shutil.copytree(stopped, tmp_path / "run")
    newest, older = saved_steps(workdir)
    for path in (workdir / "checkpoints" / str(newest)).glob("state/ocdbt*/d/*"):
        path.write_bytes(b"")
    said = assert_ends_as(finished, workdir, train_words(figures, workdir))
    assert f"{newest} is damaged" in said and f"Resuming after step {older}." in said


def test_a_picture_that_breaks_in_mid_run_is_named_after_a_save(finished, figures, tmp_path):
    data, workdir = shutil.copytree(figures, tmp_path / "data"), tmp_path / "run"
    words, path = train_words(data, workdir, checkpoint_seconds=1000), data / "train" / "3.jpg"
    wait_for_step(workdir, 10, process := start(words))
    path.write_bytes(path.read_bytes()[:-300] + bytes(2) + path.read_bytes()[-298:])  # it looks much the same
    said = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "3.jpg was damaged or changed" in said
    assert saved_steps(workdir) == [log_of(workdir)[-1]["step"]]

    process = start(words)
    assert "other pictures: " + str(path) in process.communicate(timeout=120)[1]
    shutil.copy(figures / "train" / "3.jpg", path)
    assert_ends_as(finished, workdir, words)


def test_a_validation_that_fails_comes_after_a_save(figures, tmp_path, monkeypatch, capsys):
    data, workdir, clean = shutil.copytree(figures, tmp_path / "data"), tmp_path / "run", Plan.batch

    def spoiling(plan, step):
        shutil.copy(data / "val" / "2.jpg", data / "val" / "1.jpg")
        return clean(plan, step)

    monkeypatch.setattr(Plan, "batch", spoiling)
    monkeypatch.setattr("kbof_jax.training.checkpoints._SHARE_BEFORE_VALIDATION", 0)
    words = train_words(data, workdir, checkpoint_seconds=1000, eval_every=10)
    assert main(words) == 2 and "1.jpg was damaged" in capsys.readouterr().err and saved_steps(workdir) == [9]
    assert main(words) == 2 and "other pictures" in capsys.readouterr().err


def test_a_finished_run_without_its_model_is_no_success(finished, figures, tmp_path, capsys):
    workdir = shutil.copytree(finished, tmp_path / "run")
    (workdir / "model.safetensors").write_bytes(b"")
    assert main(train_words(figures, workdir)) == 2 and "is damaged" in capsys.readouterr().err


def test_nan_batches_are_skipped_and_a_long_row_of_them_stops_the_run(figures, tmp_path, monkeypatch, capsys):
    clean = Plan.batch

    def spoilt(plan, step):
        batch = clean(plan, step)
        return batch._replace(colour=batch.colour * np.float32("nan")) if step == 4 or step >= 20 else batch

    monkeypatch.setattr(Plan, "batch", spoilt)
    assert main(train_words(figures, tmp_path, eval_every=20)) == 2
    said = capsys.readouterr().err
    assert "Step 5 gave non-finite" in said and "20 steps in a row gave non-finite" in said
    assert [line["step"] for line in log_of(tmp_path) if line["skipped"]][:2] == [5, 21]
    assert_trees_close(last_state(tmp_path), last_state(tmp_path))  # which checks that it is finite
    load_model(tmp_path)


def test_a_step_that_cannot_fit_names_the_overrides(figures, tmp_path, monkeypatch, capsys):
    (limit := tmp_path / "memory.max").write_text("1000\n")
    monkeypatch.setattr("kbof_jax.training.memory._CONTAINER_LIMIT", limit)
    assert main(train_words(figures, tmp_path / "run")) == 2
    said = capsys.readouterr().err
    assert "Out of memory" in said and "--config.accumulation=2" in said and "--config.remat=true" in said


def test_a_batch_of_1024_runs_by_accumulation(figures, tmp_path):
    rising_k = {"loss.gamma": 1, "optimizer.discriminator_learning_rate": 1e-9}
    succeed(*train_words(figures, tmp_path, steps=20, batch_size=1024, accumulation=32, remat="true", **rising_k))
    lines = log_of(tmp_path)
    assert lines[-1]["heatmap_loss"] < lines[0]["heatmap_loss"] and not any(line["skipped"] for line in lines)
    assert max(line["learning_rate"] for line in lines) == pytest.approx(6e-3 * (1024 / 16) ** 0.5)
    k = 0.0
    for line in lines[2:]:  # after the warm-up, once a step
        k = np.clip(k + 0.001 * (line["real_loss"] - line["fake_loss"]), 0, 1)
        assert line["k"] == pytest.approx(k, abs=1e-7)
    assert k > 0
