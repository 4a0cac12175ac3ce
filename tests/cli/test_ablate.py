import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import kbof_jax
from kbof_jax.training.recipes import override, to_settings
from scripts import ablate
from tests.helpers import small_flags


def test_every_variant_is_a_valid_and_different_recipe():
    settings = set()
    for variant in ablate.parse(["--steps", "1"])[1].values():
        config = kbof_jax.load_recipe("demo")
        for change in variant.changes:
            override(config, *change.split("="))
        settings.add(to_settings(config))
    assert len(settings) == 16


def test_without_noise_from_pictures_the_interval_is_that_of_a_paired_t_test():
    def run(score):
        outcomes = SimpleNamespace(resampled_scores=lambda: {"AP": np.full(9, score)})
        return SimpleNamespace(metrics={"AP": score, "protocol": {"data_fingerprint": "a"}}, outcomes=outcomes)

    before, after = [0.5, 0.6, 0.55], [0.58, 0.61, 0.6]
    change, spread = ablate.difference(list(map(run, before)), list(map(run, after)), "AP")
    assert (change - spread, change + spread) == pytest.approx(stats.ttest_rel(after, before).confidence_interval())


def test_an_idea_of_ones_own_is_trained_tabulated_and_not_trained_again(figures, tmp_path, capsys):
    words = [*small_flags(), "--data", str(figures), "--steps", "2", "--seeds", "0", "--out", str(tmp_path)]
    words += ["--variants", "all", "--try", "still", "augment.rotation=0"]
    ablate.main(words)
    table, model = capsys.readouterr().out, tmp_path / "still/seed-0/model.safetensors"
    assert [line.split(" | ")[::2][:2] for line in table.splitlines()[2:]] == [["| all", ""], ["| still", "all"]]
    assert json.loads(model.with_name("config.json").read_text())["augment"]["rotation"] == 0
    written = model.stat().st_mtime_ns
    ablate.main(words)
    assert (
        capsys.readouterr().out == table == (tmp_path / "table.md").read_text() and model.stat().st_mtime_ns == written
    )
