import os
import pickle
import zipfile

import numpy as np
import pytest

from kbof_jax.core.errors import UserError
from kbof_jax.weights.torch_file import read_checkpoint
from tests.helpers import STORED

FILES = [STORED / "reference" / f"{name}.pth" for name in ("zip", "legacy")]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_both_formats_of_torch_save(path):
    saved, whole = read_checkpoint(path), np.arange(24).reshape(2, 3, 4)
    truth = {"whole": whole, "view": whole[1, 1:].T, "half": whole, "bfloat16": whole, "count": 7, "parameter": whole}
    assert saved["state_dict"].keys() == truth.keys()
    for name, tensor in truth.items():
        np.testing.assert_array_equal(saved["state_dict"][name].astype(float), tensor)
    assert saved["meta"]["name"] == "é" and saved["meta"]["sigmas"].tolist() == [0.5, 0.25]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_cut_anywhere_is_refused(tmp_path, path):
    content = path.read_bytes()
    for length in [*range(0, len(content), 37), len(content) - 1]:
        (tmp_path / "cut.pth").write_bytes(content[:length])
        with pytest.raises(UserError, match=r"cut\.pth"):
            read_checkpoint(tmp_path / "cut.pth")


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_file_that_carries_code_runs_none(tmp_path, zipped, protocol):
    made, path = tmp_path / "made", tmp_path / "bad.pth"
    for call in (Calls(os.mkdir, str(made)), Calls(eval, f"open({str(made)!r}, 'w')"), Calls(np.save, str(made), 1)):
        path.write_bytes(content := pickle.dumps({"state_dict": call}, protocol))
        if zipped:
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("archive/data.pkl", content)
        with pytest.raises(UserError, match=r"bad\.pth asks to run"):
            read_checkpoint(path)
    assert list(tmp_path.iterdir()) == [path]
