import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import kbof_jax
from kbof_jax.core.errors import UserError
from kbof_jax.training.recipes import to_settings
from kbof_jax.weights.model_file import load_model, save_model
from kbof_jax.weights.model_info import BUILT_IN
from tests.helpers import ASTRONAUT, STORED, assert_trees_close

FILE = STORED / "run_v1" / "model.safetensors"


def edited(change):
    with safetensors.safe_open(FILE, "numpy") as file:
        description = json.loads(file.metadata()["kbof"])
    tensors = safetensors.numpy.load_file(FILE)
    change(description, tensors)
    return safetensors.numpy.save(tensors, {"kbof": json.dumps(description)})


def test_a_model_survives_saving(tmp_path):
    model = load_model(FILE)
    save_model(tmp_path / "copy.safetensors", model)
    copy = load_model(tmp_path / "copy.safetensors")
    assert copy.info == model.info
    assert_trees_close(copy.variables, model.variables)


BIAS = "params/heatmap0/output/bias"
FAULTS = {
    "truncated": (lambda: FILE.read_bytes()[:-50], "damaged"),
    "empty": (lambda: b"", "damaged"),
    "a pickle": (lambda: pickle.dumps({"weights": 1}), "no safetensors file"),
    "foreign": (lambda: safetensors.numpy.save({"w": np.ones(1)}), "not a kbof model"),
    "newer": (lambda: edited(lambda d, _: d.update(format_version=5)), "format 5.*Upgrade"),
    "senseless": (lambda: edited(lambda d, _: d.update(sigma="wide")), "sigma must be a number"),
    "bad pictures": (lambda: edited(lambda d, _: d.update(training_pictures="abc")), "training pictures"),
    "unbuildable": (lambda: edited(lambda d, _: d.update(input_size=[20, 20])), "cannot be built"),
    "incomplete": (lambda: edited(lambda _, t: t.pop(BIAS)), BIAS),
    "misshapen": (lambda: edited(lambda _, t: t.update({BIAS: np.ones(1, "f")})), BIAS),
    "not finite": (lambda: edited(lambda _, t: t.update({BIAS: np.full(17, np.nan, "f")})), BIAS),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_file_is_refused_by_name(tmp_path, fault):
    content, message = FAULTS[fault]
    (tmp_path / "bad.safetensors").write_bytes(content())
    with pytest.raises(UserError, match=f"bad.safetensors.*{message}"):
        load_model(tmp_path / "bad.safetensors")


def test_the_stored_model_of_format_2_predicts_as_it_did():
    """tests/stored/README.md says how it was made."""
    poses = kbof_jax.load(STORED / "model_v2.safetensors", "float32").predict(ASTRONAUT)
    np.testing.assert_allclose(poses.keypoints[0], json.loads((STORED / "model_v2.json").read_text()), atol=0.05)


def test_starter_is_small_and_is_the_network_of_its_recipe(dinov2_weights):
    info, recipe = load_model("starter").info, to_settings(kbof_jax.load_recipe("starter")).model
    assert BUILT_IN["starter"].stat().st_size <= 12e6 and info.base == dinov2_weights
    assert (info.generator, info.sigma) == (recipe.spec(), recipe.sigma)


def test_the_stored_model_of_format_3_keeps_its_flip_pairs():
    info = load_model(STORED / "model_v3.safetensors").info
    assert (info.skeleton.joints, info.skeleton.mirror_joints) == (("a", "b", "c"), (0, 2, 1))


def test_the_stored_model_of_format_4_knows_the_precision_it_was_scored_in():
    assert load_model(STORED / "model_v4.safetensors").info.scored_in_bfloat16
    assert not load_model(STORED / "model_v3.safetensors").info.scored_in_bfloat16
