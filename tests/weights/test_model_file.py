import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

from kbof_jax.core.errors import UserError
from kbof_jax.weights.model_file import load_model, save_model
from tests.helpers import STORED, assert_trees_close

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
    "newer": (lambda: edited(lambda d, _: d.update(format_version=3)), "format 3.*Upgrade"),
    "senseless": (lambda: edited(lambda d, _: d.update(sigma="wide")), "sigma must be a number"),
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
