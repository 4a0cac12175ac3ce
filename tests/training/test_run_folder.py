from dataclasses import replace

from kbof_jax.training.run_folder import best_metrics, keep_if_best
from kbof_jax.weights.model_file import load_model
from tests.helpers import STORED


def test_the_best_model_stays_and_later_ones_win_ties(tmp_path):
    model = load_model(STORED / "run_v1")
    for step, (score, best_step) in enumerate([(0.0002, 0), (0.0, 1), (0.5, 2), (0.4, 2), (0.6, 4)]):
        keep_if_best(
            tmp_path, replace(model, info=replace(model.info, training_data=str(step))), {"AP": score, "step": step}
        )
        assert best_metrics(tmp_path)["step"] == best_step == int(load_model(tmp_path).info.training_data)
