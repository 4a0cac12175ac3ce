import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import kbof_jax
from kbof_jax.cli import export as command
from kbof_jax.cli.main import main
from kbof_jax.core.skeleton import COCO
from kbof_jax.export.runtimes import Form, OnnxRuntime
from kbof_jax.inference.jax_route import JaxRoute
from kbof_jax.inference.top_down import TopDown
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.weights.model_file import load_model, save_model
from tests.helpers import ASTRONAUT, STORED, astronaut

MODEL, EXPORTED = STORED / "run_v1", STORED / "model_v4.onnx"
MANUAL = Path(__file__).parents[2] / "docs" / "exporting.md"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(model, *words, out="model.onnx"):
    return main(["export", "--model", str(model), "--out", out, *map(str, words)])


def follow_the_manual(box):
    """Its example, in a process that can import neither this package nor JAX."""
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    example = re.sub(r"(?m)^box = .*", f"box = np.array({box})", example).replace("photo.jpg", str(ASTRONAUT))
    program = f"import sys; sys.modules.update(jax=None, kbof_jax=None)\n{example}\nprint(keypoints.tolist())"
    return json.loads(subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1])


def in_jax(model, box):
    top_down = TopDown(model.info, JaxRoute(model, Arithmetic()))
    return top_down.predict(astronaut(), np.array([box], float), np.ones(1), flip_test=False)


@pytest.mark.parametrize("convention", ["centred", "udp", "classic"])
def test_the_manuals_example_gives_the_poses_of_jax(convention):
    model, box = load_model(MODEL), [150, 60, 61, 90]
    model = replace(model, info=replace(model.info, convention=convention))
    save_model(Path("source.safetensors"), model)
    assert export("source.safetensors") == 0
    distances = np.linalg.norm(follow_the_manual(box) - in_jax(model, box).keypoints[0], axis=-1)
    assert np.median(distances) < 0.01 and distances.max() < 0.2  # OpenCV rounds a few of the crop's pixels otherwise


def test_starter_agrees_with_jax(dinov2_weights, capsys):
    assert export("starter") == 0
    assert "ties" not in (said := capsys.readouterr().out) and float(re.search(r"to (\S+) pixels", said)[1]) < 0.05
    box = [150, 40, 160, 220]
    truth = in_jax(load_model("starter"), box)
    sure = truth.keypoint_scores[0] > 0.5
    assert sure.sum() >= 5
    np.testing.assert_allclose(np.array(follow_the_manual(box))[sure], truth.keypoints[0, sure], atol=0.05)


def test_the_stored_file_takes_any_batch_and_names_its_skeleton():
    metadata = {entry.key: entry.value for entry in onnx.load(EXPORTED).metadata_props}
    assert json.loads(metadata["skeleton"])["joints"] == list(COCO.joints)
    width, height = json.loads(metadata["crop"])["size"]
    crops = np.random.default_rng(0).integers(0, 256, (7, height, width, 3), np.uint8)
    run = OnnxRuntime().load(EXPORTED.read_bytes(), Form())
    seven, one = run(crops=crops), run(crops=crops[-1:])
    assert {name: array.shape for name, array in seven.items()} == {"keypoints": (7, 17, 2), "scores": (7, 17)}
    np.testing.assert_allclose(seven["keypoints"][-1:], one["keypoints"], atol=1e-2)


def test_predict_eval_and_load_take_the_stored_file(figures, evaluate):
    ours, truth = (kbof_jax.load(model).predict(ASTRONAUT, flip_test=True) for model in (EXPORTED, MODEL))
    np.testing.assert_allclose(ours.keypoints, truth.keypoints, atol=0.05)
    np.testing.assert_allclose(ours.limb_scores, truth.limb_scores, atol=1e-3)
    assert main(["predict", str(ASTRONAUT), "--model", str(EXPORTED)]) == 0
    ours, truth = (evaluate("--model", model, "--data", figures)["PCK"] for model in (EXPORTED, MODEL))
    assert ours == truth > 0


def test_int8_reports_the_scores_that_eval_gives(figures, evaluate, capsys):
    assert export(MODEL, "--int8", "--data", figures) == 0
    said = capsys.readouterr().out
    before, after = (evaluate("--model", model, "--data", figures) for model in (MODEL, "model.onnx"))
    assert f"AP {before['AP']:.3f} in float32, {after['AP']:.3f} in int8" in said and "12 subjects of" in said
    assert after["protocol"]["precision"] == "int8" and after["PCK"] == pytest.approx(before["PCK"], abs=0.06)
    assert np.isfinite(follow_the_manual([0, 0, 99, 99])).all()
    with pytest.raises(kbof_jax.UserError, match="holds int8 weights"):
        kbof_jax.load("model.onnx", "float32")


@pytest.mark.parametrize("part", ["network_graph", "keypoints_graph"])
def test_an_export_that_differs_is_not_written(monkeypatch, capsys, part):
    def wrong_network(model):
        model = load_model(MODEL)
        model.variables["params"]["heatmap0"]["output"]["bias"] = np.full(17, 0.05, "f")
        return original(model)

    original = getattr(command, part)
    wrong = wrong_network if part == "network_graph" else lambda info: original(replace(info, convention="classic"))
    monkeypatch.setattr(command, part, wrong)
    assert export(MODEL) == 2 and "differs from the JAX model" in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("model", "words", "out", "message"),
    [
        (MODEL, [], "model.pt", "must end in .onnx"),
        (MODEL, ["--int8"], "a.onnx", "Pass --data"),
        (MODEL, ["--data", "."], "a.onnx", "Pass --int8"),
        (MODEL, [], "theirs.onnx", "no export of kbof's"),
        (EXPORTED, [], "a.onnx", "can only predict"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(capsys, model, words, out, message):
    Path("theirs.onnx").write_text("another tool's")
    assert export(model, *words, out=out) == 2 and message in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ["another tool's"]


def reads_a_file(model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="notes.txt")


def resized(model):
    (entry,) = (entry for entry in model.metadata_props if entry.key == "kbof")
    entry.value = json.dumps(json.loads(entry.value) | {"input_size": [96, 96]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (reads_a_file, "was changed"),
        (resized, "was changed"),
        (lambda model: setattr(model.graph.node[0], "domain", "custom"), "was changed"),
        (lambda model: model.graph.node.pop(5), "was changed"),
        (lambda model: model.ClearField("metadata_props"), "not a kbof model"),
        (None, "damaged"),
    ],
)
def test_a_bad_file_is_refused_by_name(change, message):
    model = onnx.load(EXPORTED)
    if change:
        change(model)
    Path("bad.onnx").write_bytes(model.SerializeToString()[: None if change else 9999])
    with pytest.raises(kbof_jax.UserError, match=f"bad.onnx.*{message}"):
        kbof_jax.load("bad.onnx")
