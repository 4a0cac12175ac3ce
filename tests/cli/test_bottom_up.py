import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image

import kbof_jax
from kbof_jax.cli.main import main
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.figures import draw_scene, write_figures
from kbof_jax.export.runtimes import Form, OnnxRuntime
from kbof_jax.inference.bottom_up import BottomUp
from kbof_jax.inference.jax_route import JaxRoute
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.training import setup
from kbof_jax.training.recipes import to_settings
from kbof_jax.weights.model_file import load_model
from tests.helpers import STORED, log_of, read_labels, save_json

MODEL = STORED / "bottom_up.safetensors"


@pytest.fixture(scope="module")
def model():
    return kbof_jax.load(MODEL)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    write_figures(folder := tmp_path_factory.mktemp("scenes"), training=4, validation=12, seed=77, scenes=True)
    return folder


def scene(count, side=192):
    pixels, annotations = draw_scene(np.random.default_rng(4), count, side)
    return pixels, np.reshape([own["keypoints"] for own in annotations], (-1, 17, 3))[..., :2]


def errors(poses, truth):
    """Each true figure's mean distance from the nearest pose."""
    return np.linalg.norm(poses.keypoints[:, None] - truth, axis=-1).mean(axis=-1).min(axis=0)


def test_new_heads_learn_on_two_devices_and_the_model_needs_no_flag(tmp_path, evaluate):
    small = ("figures.training=100", "figures.validation=12", "model.head.kind=off", "model.field_stages=1")
    flags = [f"--config.{setting}" for setting in (*small, "input.engine=opencv", "optimizer.learning_rate=0.02")]
    words = ["train", "--config", "bottom_up", "--init", MODEL, "--steps", 60, "--workdir", tmp_path / "run", *flags]
    assert main(list(map(str, words))) == 0
    last = log_of(tmp_path / "run")[-1]
    assert last["PCK"] > 0.5 and last["fake_loss"] > 0, last
    metrics = evaluate("--model", tmp_path / "run", "--data", tmp_path / "run/figures")
    assert metrics["protocol"]["boxes"] == "none" and metrics["PCK"] == pytest.approx(last["PCK"], abs=0.05)


def test_pictures_with_nobody_labelled_count_against_the_model(scenes, evaluate, tmp_path):
    assert (clean := evaluate("--model", MODEL, "--data", scenes)["AP"]) > 0.8
    document = read_labels(scenes)
    document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] > 6]
    labels = save_json(tmp_path / "half.json", document)
    assert evaluate("--model", MODEL, "--data", labels, "--images", scenes / "val")["AP"] < clean - 0.2


@pytest.mark.parametrize(("scale", "rows", "columns"), [(1, 192, 192), (7, 192, 220), (3, 230, 192)])
def test_poses_are_in_the_pixels_of_any_picture(model, scale, rows, columns):
    pixels, truth = scene(2)
    pixels = np.pad(pixels, ((0, rows - 192), (0, columns - 192), (0, 0)), mode="edge")
    poses = model.predict(pixels.repeat(scale, 0).repeat(scale, 1), flip_test=scale == 7)
    assert (poses.scores > 0.2).sum() == 2 and errors(poses, (truth + 0.5) * scale - 0.5).max() < 2.5 * scale
    assert model._detector is None and len(model.predict(np.full((50, 80, 3), 90, np.uint8))) == 0


def test_a_larger_input_finds_a_crowd(tmp_path):
    pixels, truth = scene(30, 576)
    Image.fromarray(pixels).save(tmp_path / "crowd.png")
    words = ["predict", tmp_path / "crowd.png", "--model", MODEL, "--input-size", "384x384", "--out", tmp_path]
    assert main(list(map(str, words))) == 0
    (record,) = json.loads((tmp_path / "poses.json").read_text())
    assert len(str(record["people"][0]["score"])) <= len("0.1234")
    found = np.array([person["keypoints"] for person in record["people"]])[..., :2]
    assert (np.linalg.norm(found[:, None] - truth, axis=-1).mean(axis=-1).min(axis=0) < 4).sum() >= 28


def test_jax_the_cpu_runtime_and_an_export_agree(model, tmp_path):
    pixels, stored = scene(4)[0], load_model(MODEL)
    assert main(["export", "--model", str(MODEL), "--out", str(tmp_path / "m.onnx")]) == 0
    in_jax = BottomUp(stored.info, JaxRoute(stored, Arithmetic()))
    expected = in_jax.predict(pixels, flip_test=False)
    for poses in (model.predict(pixels), kbof_jax.load(tmp_path / "m.onnx").predict(pixels)):
        np.testing.assert_allclose(poses.keypoints, expected.keypoints, atol=0.05)
        np.testing.assert_allclose(poses.limb_scores, expected.limb_scores, atol=0.01)
    crops = np.array(Image.fromarray(pixels).resize((128, 128)))[None]
    outputs = OnnxRuntime().load((tmp_path / "m.onnx").read_bytes(), Form())(crops=crops)
    (found,) = in_jax.route.find_joints([crops], False, "fields")
    np.testing.assert_allclose(outputs["pair_scores"][..., :3, :3], found.limb_scores[..., :3, :3], atol=0.01)

    broken = replace(stored, variables=jax.tree.map(lambda array: array * np.nan, stored.variables))
    with pytest.raises(kbof_jax.UserError, match="not finite"):
        BottomUp(stored.info, JaxRoute(broken, Arithmetic())).predict(pixels, flip_test=False)


def test_what_a_bottom_up_model_cannot_take_is_refused(model, scenes, capsys):
    with pytest.raises(kbof_jax.UserError, match="takes no boxes"):
        model.predict(scene(1)[0], boxes=[[0, 0, 9, 9]])
    with pytest.raises(kbof_jax.UserError, match="Try 208x96"):
        kbof_jax.load(MODEL, input_size=(210, 100))
    with pytest.raises(kbof_jax.UserError, match="detector-size"):
        kbof_jax.load(STORED / "run_v1", input_size=(64, 64))
    assert main(["eval", "--model", str(MODEL), "--data", str(scenes), "--boxes", "labels"]) == 2
    assert "takes no boxes" in capsys.readouterr().err


def test_training_refuses_what_could_not_be_grouped(scenes, tmp_path, capsys):
    data = shutil.copytree(scenes, tmp_path / "data")
    limbs = "".join(f"\n  - [{a}, {b}]" for a, b in COCO.named(COCO.limbs[1:]))
    (tmp_path / "skeleton.yaml").write_text(f"limbs:{limbs}")
    for flag, message in (
        ("--config.model.fields=off", "groups joints by their fields"),
        (f"--skeleton={tmp_path / 'skeleton.yaml'}", "none lead from nose to left_ankle"),
        ("--config.loss.absent_weight=0.1", "absent_weight=0"),
    ):
        assert main(["check", str(data), "--config", "bottom_up", flag, "--out", str(tmp_path / "out")]) == 2
        assert message in capsys.readouterr().err


def test_with_data_the_recipe_tunes_starter_at_the_shape_of_the_pictures(coco_small):
    from argparse import Namespace

    from kbof_jax.cli.recipe import choose_recipe
    from kbof_jax.datasets.source import Source
    from kbof_jax.datasets.splits import open_for_evaluation

    settings = to_settings(choose_recipe(Namespace(config="bottom_up", data=coco_small, overrides=[]))[1])
    dataset = open_for_evaluation(Source(coco_small))
    unopened = (replace(dataset.pictures[0], width=0, height=0),) * 400  # as labels without sizes leave empty pictures
    info = setup.describe_model(settings, replace(dataset, pictures=dataset.pictures + unopened))
    assert (settings.init, info.mode, info.input_size) == ("starter", "bottom_up", (336, 448))
