"""Two real processes on loopback, with two devices each."""

import json
import os
import shutil
import signal
import socket
import subprocess

import pytest

from kbof_jax.cli.cluster import _detected
from kbof_jax.datasets.figures import write_figures
from tests.helpers import KBOF, STORED, assert_trees_close, last_state, log_of, small_flags, succeed, wait_for_step

STEPS = 60
SETTINGS = {"batch_size": 8, "accumulation": 2, "optimizer.average_decay": 0.9, "checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Neither two hosts nor four devices divide its splits."""
    write_figures(folder := tmp_path_factory.mktemp("data"), training=13, validation=21, seed=3)
    return folder


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    succeed(*train_words(data, workdir := tmp_path_factory.mktemp("alone")))
    return workdir


@pytest.fixture
def start():
    started = []

    def both(words, own_words=((), ()), slurm=False):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        for index in range(2):
            flags, env = ["--hosts", 2, "--host-index", index, "--coordinator", f"127.0.0.1:{port}"], {}
            if slurm:
                flags = ["--hosts", "auto"]
                env = {"SLURM_JOB_ID": 1, "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": 2, "SLURM_LOCALID": 0}
                env |= {"SLURM_PROCID": index, "JAX_COORDINATOR_PORT": port}
                env |= {"JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
            env = os.environ | {name: str(value) for name, value in env.items()} | {"JAX_NUM_CPU_DEVICES": "2"}
            command = [KBOF, *map(str, [*words, *flags, *own_words[index]])]
            started.append(
                subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            )
        return started[-2:]

    yield both
    for process in started:
        process.kill()


def train_words(data, workdir):
    flags = small_flags(**SETTINGS)
    return ["train", *flags, "--precision", "float32", "--data", data, "--workdir", workdir, "--steps", STEPS]


def outputs(processes, status):
    texts = [process.communicate(timeout=120)[0] for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), texts
    return texts


def assert_same_run(a, b):
    for part, tree in last_state(a).items():
        assert_trees_close(tree, last_state(b)[part], 1e-3)
    assert [line["step"] for line in log_of(a)] == list(range(1, STEPS + 1))
    assert_trees_close(*([line["heatmap_loss"] for line in log_of(run)] for run in (a, b)), 1e-4)


def test_two_hosts_match_one_process(alone, data, start, tmp_path):
    first, second = outputs(start(train_words(data, tmp_path)), 0)
    assert "Best model" in first and "Best model" not in second and "Step" not in second
    assert_same_run(tmp_path, alone)
    config, metrics = (json.loads((tmp_path / name).read_text()) for name in ("config.json", "metrics.json"))
    assert (config["device_count"], config["host_count"], metrics["protocol"]["predictions"]) == (4, 2, 21)
    assert len(list((tmp_path / "tensorboard").iterdir())) == 1


def test_hosts_agree_on_the_steps_that_fit_the_minutes(data, start, tmp_path):
    outputs(start([*train_words(data, tmp_path)[:-2], "--minutes", 0.15]), 0)
    assert json.loads((tmp_path / "config.json").read_text())["steps"] == log_of(tmp_path)[-1]["step"]


def test_evaluation_counts_each_example_once(alone, data, start, tmp_path):
    words = ["eval", "--model", alone, "--data", data, "--precision", "float32", "--out"]
    succeed(*words, tmp_path / "one")
    outputs(start([*words, tmp_path / "two"]), 0)
    for name in ("predictions.json", "metrics.json"):
        assert (tmp_path / "one" / name).read_text() == (tmp_path / "two" / name).read_text()
    mixed = start([*words, tmp_path / "mixed"], [(), ("--model", STORED / "run_v1")])
    assert all("hosts differ in weights" in text for text in outputs(mixed, 2))


def test_a_job_outlives_a_signal_and_the_death_of_either_host(alone, data, start, tmp_path):
    words = train_words(data, tmp_path)
    wait_for_step(tmp_path, 5, (processes := start(words, slurm=True))[0])
    processes[1].terminate()
    stopped = outputs(processes, 128 + signal.SIGTERM)[0]
    assert f"Saved step {log_of(tmp_path)[-1]['step']}." in stopped

    for victim in (1, 0):
        wait_for_step(tmp_path, len(log_of(tmp_path)) + 10, (processes := start(words))[0])
        processes.pop(victim).kill()
        said = processes[0].communicate(timeout=120)[0]
        assert processes[0].returncode == 1 and "Traceback" not in said
        assert "kbof: error: Another host seems to have stopped" in said

    assert "Resuming after step" in succeed(*words).stderr  # on one device
    assert_same_run(tmp_path, alone)


def test_a_picture_that_breaks_for_one_host_stops_both_after_a_save(data, start, tmp_path):
    copy, workdir = shutil.copytree(data, tmp_path / "copy"), tmp_path / "run"
    wait_for_step(workdir, 3, (processes := start(train_words(data, workdir), [(), ("--data", copy)]))[0])
    (copy / "train" / "2.jpg").unlink()
    assert all("train/2.jpg" in text for text in outputs(processes, 2))
    assert (workdir / "checkpoints" / str(log_of(workdir)[-1]["step"])).is_dir()


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--config.seed=", "differ in config.seed: host 0 has 0, and host 1 has 1"), ("--workdir=", "storage that all")],
)
def test_hosts_that_were_started_differently_are_refused(data, start, tmp_path, monkeypatch, flag, message):
    monkeypatch.chdir(tmp_path)
    processes = start(train_words(data, "run"), [[f"{flag}{index}"] for index in range(2)])
    assert all(message in text for text in outputs(processes, 2))


@pytest.mark.parametrize(
    ("settings", "takes_all"),
    [
        ("SLURM_STEP_NUM_NODES=2 SLURM_NTASKS=2", True),
        ("SLURM_STEP_NUM_NODES=2 SLURM_NTASKS=2 JAX_LOCAL_DEVICE_IDS=1", False),
        ("SLURM_STEP_NUM_NODES=2 SLURM_NTASKS=4 CUDA_VISIBLE_DEVICES=0,1", False),
        ("SLURM_STEP_NUM_NODES=2 SLURM_NTASKS=4 CUDA_VISIBLE_DEVICES=1", True),
        ("SLURM_STEP_NUM_NODES=2 SLURM_NTASKS=4 CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_PER_TASK=2", True),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=1", True),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=8", False),
    ],
)
def test_a_task_uses_every_gpu_that_is_its_own(monkeypatch, settings, takes_all):
    monkeypatch.setattr(os, "environ", dict(setting.split("=") for setting in settings.split()))
    assert _detected()["local_device_ids"] == ([] if takes_all else None)
