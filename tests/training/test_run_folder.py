import json
from dataclasses import replace
from pathlib import Path

import pytest

from kbof_jax.training.logs import Logs
from kbof_jax.training.run_folder import best_metrics, keep_if_best
from kbof_jax.weights.model_file import load_model
from tests.helpers import STORED


def keep(folder, model, metrics):
    keep_if_best(folder, model, metrics, {"metrics.json": json.dumps(metrics).encode()})


def test_the_best_model_stays_and_later_ones_win_ties(tmp_path):
    model = load_model(STORED / "run_v1")
    for step, (score, best_step) in enumerate([(0.0002, 0), (0.0, 1), (0.5, 2), (0.4, 2), (0.6, 4)]):
        own = replace(model, info=replace(model.info, training_data=str(step)))
        keep(tmp_path, own, {"AP": score, "step": step})
        assert best_metrics(tmp_path)["step"] == best_step == int(load_model(tmp_path).info.training_data)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_model_is_not_replaced_without_its_scores(tmp_path):
    model = load_model(STORED / "run_v1")
    keep(tmp_path, model, {"AP": 0.1})
    (tmp_path / ".metrics.json.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        keep(tmp_path, replace(model, info=replace(model.info, sigma=9.0)), {"AP": 0.2})
    assert load_model(tmp_path).info == model.info and best_metrics(tmp_path) == {"AP": 0.1}


def test_reopened_logs_drop_later_steps_and_spoilt_lines(tmp_path):
    (tmp_path / "metrics.jsonl").write_bytes(b'{"step": 1}\n\0\0\0\n{"step": 2}\n{"step": 3}\n{"step": 1')
    Logs(tmp_path, done=2, steps=9).close()
    assert (tmp_path / "metrics.jsonl").read_text() == '{"step": 1}\n{"step": 2}\n'
