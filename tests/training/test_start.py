import json
from dataclasses import replace

import jax
import numpy as np
import pytest
import safetensors.numpy

from kbof_jax.cli.main import main
from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.generator import Generator, normalise_pixels
from kbof_jax.models.hrnet import HRNet
from kbof_jax.models.initial import initial_variables
from kbof_jax.models.layers import Mode
from kbof_jax.models.specs import HRNETS, GeneratorSpec
from kbof_jax.training.start import load_start
from kbof_jax.weights.model_file import load_model
from kbof_jax.weights.model_info import ModelInfo
from kbof_jax.weights.torch_layers import fill, without_collections
from tests.helpers import (
    STORED,
    assert_trees_close,
    astronaut,
    pose_checkpoint,
    read_labels,
    reference,
    save_json,
    timm_checkpoint,
)

TIMM = "timm/hrnet_w18_small_v2.ms_in1k"
WANTED = ModelInfo(GeneratorSpec(HRNETS["w18_small"]), COCO, (64, 64), 2.0, "none")


@pytest.fixture
def timm_on_this_machine(tmp_path, monkeypatch):
    (tmp_path / TIMM).mkdir(parents=True)
    safetensors.numpy.save_file(timm_checkpoint(), tmp_path / TIMM / "model.safetensors")
    monkeypatch.setenv("KBOF_WEIGHTS", str(tmp_path))


def test_timms_hrnet_gives_timms_features_under_the_papers_upsampling(timm_on_this_machine):
    info, tensors = load_start(TIMM, WANTED)
    assert info.generator.upsampling == "gated"
    variables = initial_variables(Generator(info.generator, COCO), np.random.default_rng(0), info.blank_input)
    variables = {name: tree["backbone"] for name, tree in fill(variables, tensors, TIMM).items()}
    backbone = jax.jit(HRNet(Mode(Arithmetic()), info.generator.backbone, "gated").apply)
    images = normalise_pixels(astronaut()[None, 64:128, 192:256])
    assert_trees_close(backbone(variables, images)[0][0], reference("timm_features"), 1e-5)
    variables["params"]["last_module"]["from1_to0"]["gate"] += 1
    assert np.abs(backbone(variables, images)[0][0] - reference("timm_features")).max() > 0.1


def test_weights_of_another_size_name_the_override(timm_on_this_machine):
    with pytest.raises(UserError, match=r"--config\.model\.backbone=w18_small"):
        load_start(TIMM, replace(WANTED, generator=GeneratorSpec(HRNETS["w32"])))


def train(figures, workdir, *words):
    flags = ["--config.batch_size=2", "--config.input.engine=opencv", "--data", figures, "--workdir", workdir]
    assert main([str(word) for word in ("train", *flags, *words)]) == 0
    return load_model(workdir)


def test_an_imported_model_is_scored_and_starts_a_run_with_the_papers_heads(figures, tmp_path):
    checkpoint, imported = tmp_path / "pose_64x64.safetensors", tmp_path / "imported.safetensors"
    shallow = ("layer1.1", "stage3", "stage4", "transition2", "transition3")
    tensors = {name: tensor for name, tensor in pose_checkpoint(17).items() if not name.startswith(shallow)}
    safetensors.numpy.save_file(tensors, checkpoint)
    assert main(["import", str(checkpoint), "--out", str(imported)]) == 0
    assert main(["import", str(checkpoint), "--out", str(imported), "--convention", "udp"]) == 0
    assert main(["eval", "--model", str(imported), "--data", str(figures), "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["protocol"]["predictions"] == 6

    start = load_model(imported).variables["params"]["backbone"]["stem1"]
    slow = [
        "--config.optimizer.learning_rate=1e-9",
        "--config.loss.adversarial_weight=0",
        "--config.model.field_stages=1",
    ]
    model = train(figures, tmp_path / "run", "--config", "demo", "--init", imported, "--steps", 2, *slow)
    assert (model.info.generator.backbone.widths, model.info.generator.fields) == ((18, 36), "two_way")
    assert_trees_close(model.variables["params"]["backbone"]["stem1"], start, 1e-5)


def test_a_run_on_dinov2_stores_only_what_it_trained(dinov2_weights, figures, tmp_path):
    small = ["--config.model.input_size=56,56", "--config.model.head.kind=off", "--config.model.field_stages=1"]
    model = train(
        figures, tmp_path, "--config", "starter", "--steps", 3, "--config.model.transformer.adapter_rank=2", *small
    )
    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    assert model.info.base == dinov2_weights and not any(name.startswith("base/") for name in stored)
    assert np.abs(stored["params/backbone/encoder/tuned/each/qkv/adapter_up"]).max() > 0
    started = load_start("facebook/dinov2-small", model.info).tensors
    for path, tensor in without_collections({"base": model.variables["base"]}).items():
        np.testing.assert_array_equal(tensor, started[path])


def test_finetune_is_the_default_and_starts_from_starter(dinov2_weights, figures, tmp_path, capsys):
    slow = ["--config.optimizer.learning_rate=1e-9", "--config.model.input_size=56,56"]
    model, starter = train(figures, tmp_path, "--steps", 1, *slow), load_model("starter")
    assert "17 of 17 joints and 19 of 19 limbs" in capsys.readouterr().err
    assert_trees_close(model.variables["params"], starter.variables["params"], 1e-5)


def test_finetune_takes_another_models_network_to_a_single_joint(figures, tmp_path, capsys):
    labels = read_labels(figures)
    labels["categories"][0].update(keypoints=["Nose"], skeleton=[])
    for entry in labels["annotations"]:
        entry["keypoints"] = entry["keypoints"][:3]
    words = ["--init", STORED / "run_v1", "--steps", 2, "--images", figures / "val"]
    info = train(save_json(tmp_path / "noses.json", labels), tmp_path / "run", *words).info
    old = load_model(STORED / "run_v1").info
    assert (info.generator, info.input_size) == (replace(old.generator, fields="off"), old.input_size)
    assert "1 of 1 joints" in capsys.readouterr().err
