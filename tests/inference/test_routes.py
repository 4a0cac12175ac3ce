"""Every route gives JAX's poses, and the cache never gives another model's."""

import shutil
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

import kbof_jax
from kbof_jax.core.process import cpu_has_bfloat16
from kbof_jax.export import compiled, runtimes
from kbof_jax.inference import cpu_route
from kbof_jax.inference.jax_route import JaxRoute
from kbof_jax.inference.networks import find_maps
from kbof_jax.inference.top_down import TopDown
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.fixed_weights import fix_weights
from kbof_jax.models.generator import Generator, normalise_pixels
from kbof_jax.weights.built_in import DETR, ranges_path
from kbof_jax.weights.model_file import load_model, save_model
from kbof_jax.weights.model_info import read_model_file
from tests.helpers import ASTRONAUT, STORED, assert_trees_close, astronaut

MODEL = STORED / "run_v1" / "model.safetensors"
BOXES = np.random.default_rng(0).uniform(20, 250, (5, 4))


@pytest.mark.parametrize(
    ("runtime", "flip_test", "decoder"),
    [
        (runtimes.best_runtime, True, "highest"),
        (runtimes.best_runtime, False, "fields"),
        (runtimes.OnnxRuntime, True, "fields"),
    ],
)
def test_a_cpu_gives_the_poses_of_jax(monkeypatch, runtime, flip_test, decoder):
    for module in (compiled, cpu_route):
        monkeypatch.setattr(module, "best_runtime", runtime)
    ours, model = kbof_jax.load(MODEL, "float32", decoder=decoder), load_model(MODEL)
    truth = TopDown(model.info, JaxRoute(model, Arithmetic()), decoder).predict(
        astronaut(), BOXES, np.ones(5), flip_test
    )
    found = ours.predict(ASTRONAUT, BOXES, flip_test)
    np.testing.assert_allclose(found.keypoints, truth.keypoints, atol=0.05)
    np.testing.assert_allclose(found.keypoint_scores, truth.keypoint_scores, atol=1e-4)
    np.testing.assert_allclose(found.limb_scores, truth.limb_scores, atol=1e-3)


def test_the_defaults_find_the_same_person_in_onnx_runtime(monkeypatch, dinov2_weights, detr_weights):
    truth = kbof_jax.load().predict(ASTRONAUT)[:1]
    for module in (compiled, cpu_route):
        monkeypatch.setattr(module, "best_runtime", runtimes.OnnxRuntime)
    found, sure = kbof_jax.load().predict(ASTRONAUT)[:1], truth.keypoint_scores > 0.6
    assert sure.sum() >= 5
    np.testing.assert_allclose(found.keypoints[sure], truth.keypoints[sure], atol=8)


def test_an_accelerator_folds_its_norms_and_keeps_the_maps():
    model, low = load_model(MODEL), Arithmetic(bfloat16=True)
    random = np.random.default_rng(0)
    crops = random.integers(0, 256, (2, *model.info.input_size, 3), np.uint8)
    variables = jax.tree.map(lambda x: x * random.uniform(0.7, 1.3, x.shape).astype("f"), model.variables)
    truth = jax.jit(Generator(model.info.generator, model.info.skeleton).apply)(variables, normalise_pixels(crops))
    weights = fix_weights(variables, low)
    assert set(weights["backbone"]["stem1"]) == {"kernel", "bias"}
    found = jax.jit(find_maps, static_argnums=(0, 1))(model.info, low, weights, crops)
    assert_trees_close(found, {"heatmaps": truth.heatmaps[-1], "fields": truth.fields[-1]}, 0.03)


def test_low_precision_is_the_default_only_where_it_was_scored():
    def precision(model, asked):
        return kbof_jax.load(model, asked).predictor().route.precision

    low = "bfloat16" if cpu_has_bfloat16() and runtimes.best_runtime().has_bfloat16 else "float32"
    scored = STORED / "model_v4.safetensors"
    assert [precision(MODEL, "auto"), precision(scored, "float32")] == ["float32", "float32"]
    assert [precision(MODEL, "bfloat16"), precision(scored, "auto")] == [low, low]


def test_the_built_in_networks_have_their_ranges():
    assert ranges_path(read_model_file("starter").digest).exists() and ranges_path(DETR.sha256).exists()


def test_a_changed_model_or_a_damaged_entry_is_compiled_again(tmp_path, monkeypatch):
    cache, path = tmp_path / "cache", shutil.copy(MODEL, tmp_path)
    monkeypatch.setenv("KBOF_COMPILED", str(cache))

    def scores():
        return kbof_jax.load(path).predict(ASTRONAUT, BOXES).keypoint_scores

    first = scores()
    for entry in cache.iterdir():
        content = entry.read_bytes()
        entry.write_bytes(content[: len(content) // 2] + bytes(64) + content[len(content) // 2 + 64 :])
    np.testing.assert_array_equal(scores(), first)

    model = load_model(path)
    variables = jax.tree.map(np.copy, model.variables)
    variables["params"]["heatmap0"]["output"]["bias"] += 0.125
    save_model(tmp_path / MODEL.name, replace(model, variables=variables))
    assert np.median(scores() - first) == pytest.approx(0.125, abs=0.01)


def test_a_full_cache_drops_only_its_own_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("KBOF_COMPILED", str(tmp_path))
    monkeypatch.setattr(compiled, "_MOST_BYTES", 1)
    for name in ("notes.txt", "old.kbof-compiled"):
        (tmp_path / name).write_text("some text")
    kbof_jax.load(MODEL)
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "old.kbof-compiled").exists()
    assert len(list(tmp_path.iterdir())) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KBOF_COMPILED", str(tmp_path / "file" / "cache"))
    assert len(kbof_jax.load(MODEL).predict(ASTRONAUT)) == 1


def run_after_predicting(program):
    start = f"import kbof_jax; model = kbof_jax.load({str(MODEL)!r}); photo = {str(ASTRONAUT)!r}; model.predict(photo)"
    return subprocess.run([sys.executable, "-c", f"{start}\n{program}"], capture_output=True, text=True, timeout=120)


def test_a_thread_predicts_after_the_main_one_has_ended():
    work = "lambda: threading.main_thread().join() or print(len(model.predict([photo, photo])))"
    assert run_after_predicting(f"import threading; threading.Thread(target={work}).start()").stdout == "2\n"


def test_threads_that_make_the_first_prediction_together_do_not_hang():
    program = f"""
import sys, threading, numpy, kbof_jax
model, barrier = kbof_jax.load({str(MODEL)!r}), threading.Barrier(4)
route, crops = model.predictor().route, numpy.zeros((1, *model.info.input_size, 3), "uint8")
list(route.find_joints([], False, "highest"))
sys.setswitchinterval(1e-6)
for _ in range(4):
    threading.Thread(target=lambda: (barrier.wait(), list(route.find_joints([crops], False, "highest")))).start()
"""
    for _ in range(4):
        assert not subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, timeout=60).stderr


def test_a_forked_worker_is_refused_and_does_not_hang():
    pytest.importorskip("openvino")
    program = "import multiprocessing as m; m.get_context('fork').Process(target=model.predict, args=[photo]).start()"
    assert "UserError: This process was forked" in run_after_predicting(program).stderr
