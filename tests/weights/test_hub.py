import os
import re

import numpy as np
import pytest
import safetensors.numpy

from kbof_jax.core.errors import UserError
from kbof_jax.weights import hub
from tests.helpers import ASTRONAUT, kbof


def test_with_no_network_the_message_says_what_to_fetch_and_where_to_put_it(tmp_path):
    empty = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "KBOF_WEIGHTS": str(tmp_path / "weights")}
    empty["KBOF_COMPILED"] = str(tmp_path / "graphs")  # a compiled graph holds the weights too
    done = kbof("predict", ASTRONAUT, "--out", tmp_path / "out", env=os.environ | empty)
    file = "facebook/dinov2-small/resolve/main/model.safetensors"
    place = tmp_path / "weights/facebook/dinov2-small/model.safetensors"
    assert done.returncode == 2 and not (tmp_path / "out").exists()
    assert re.fullmatch(rf"kbof: error: .*Fetch https://huggingface.co/{file} and put it at {place}\.\n", done.stderr)


def test_a_copy_put_there_is_used_if_it_has_the_right_content(tmp_path, monkeypatch):
    monkeypatch.setenv("KBOF_WEIGHTS", str(tmp_path))
    (path := tmp_path / "some/name/model.safetensors").parent.mkdir(parents=True)
    safetensors.numpy.save_file({"w": np.ones(2)}, path)
    weights = hub.read_current("some/name")[0]
    assert hub.read(weights)["w"].tolist() == [1, 1]
    safetensors.numpy.save_file({"w": np.zeros(2)}, path)
    with pytest.raises(UserError, match=f"is not the some/name that this model needs.*{weights.sha256}"):
        hub.read(weights)


@pytest.mark.parametrize("name", ["../secret", "/etc/x", "a/b/c"])
def test_a_model_file_cannot_name_a_path_as_its_base(name):
    with pytest.raises(UserError, match="no name of a hub repository"):
        hub.read(hub.HubWeights(name, ""))
