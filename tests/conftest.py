import json
import os
import tempfile
from pathlib import Path

import pytest

# Before JAX starts, here and in the commands that tests run. Workers inherit the first process's cache.
os.environ["JAX_PLATFORMS"] = "cpu"
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["KBOF_COMPILED"] = _cache.name

import kbof_jax

kbof_jax.tune_process()

import jax  # noqa: E402

jax.config.update("jax_num_cpu_devices", 2)

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    def folder(name):
        if not (SHARED_DATA / name).is_dir():
            pytest.skip(f"needs ../shared/data/{name}")
        return SHARED_DATA / name

    return folder


@pytest.fixture(scope="session")
def coco_small(shared):
    return shared("coco-small")


@pytest.fixture(scope="session")
def figures(tmp_path_factory):
    """A COCO folder of 12 training and 6 validation figures. Tests must not change it."""
    from kbof_jax.datasets.figures import write_figures

    folder = tmp_path_factory.mktemp("figures")
    write_figures(folder, training=12, validation=6, seed=5)
    return folder


@pytest.fixture(scope="session")
def hrnet_reference(shared):
    return shared("reference/hrnet")


@pytest.fixture
def evaluate(tmp_path):
    """Runs `kbof eval` into tmp_path/out, and gives its metrics."""
    from kbof_jax.cli.main import main

    def run(*words):
        assert main(["eval", *map(str, words), "--out", str(tmp_path / "out")]) == 0
        return json.loads((tmp_path / "out" / "metrics.json").read_text())

    return run


def _on_the_hub(repository):
    from kbof_jax.weights import hub

    try:
        return hub.read_current(repository)[0]
    except kbof_jax.UserError:
        pytest.skip(f"needs {repository} from the Hugging Face hub")


@pytest.fixture(scope="session")
def dinov2_weights():
    return _on_the_hub("facebook/dinov2-small")


@pytest.fixture(scope="session")
def detr_weights():
    return _on_the_hub("facebook/detr-resnet-50")


@pytest.fixture
def by_example(monkeypatch):
    """Makes tiny maps count as large, on any number of cores."""
    from kbof_jax.models import cache_blocking

    monkeypatch.setattr(cache_blocking, "_LARGE_EXAMPLE", 1)
    monkeypatch.setattr(cache_blocking, "core_count", lambda: 2)
