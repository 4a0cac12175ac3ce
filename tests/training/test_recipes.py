import re
from dataclasses import asdict
from pathlib import Path

import pytest
from flax.traverse_util import flatten_dict

from kbof_jax.cli.main import main
from kbof_jax.training.recipes import load_recipe, override, recipe_names, to_settings
from kbof_jax.training.settings import Settings


@pytest.mark.parametrize("name", recipe_names())
def test_only_the_baseline_and_finetune_leave_out_any_of_the_papers_ideas(name):
    settings = to_settings(load_recipe(name))
    ideas = [
        settings.model.fields == "two_way",
        settings.model.head.kind == "waterfall",
        settings.model.upsampling == "gaussian",
        settings.discriminator_spec() is not None,
    ]
    assert ideas == {"hrnet_w32_baseline": [False] * 4, "finetune": [True, True, True, False]}.get(name, [True] * 4)


def test_the_discriminator_takes_the_generators_widths():
    assert to_settings(load_recipe("coco_w48_384")).discriminator_spec().backbone.widths == (48, 96, 192, 384)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("model.input_size", "384,288", (384, 288)),
        ("model.input_size", "(384, 288)", (384, 288)),
        ("model.input_size", "[384,288]", (384, 288)),
        ("model.head.dilations", "1", (1,)),
        ("model.fields", "off", "off"),
        ("model.heatmaps_first", "true", True),
        ("augment.enabled", "False", False),
        ("loss.adversarial_weight", "0", 0.0),
        ("optimizer.learning_rate", "1e-3", 0.001),
        ("batch_size", "None", None),
        ("init", "none", "none"),
        ("data", "2017", "2017"),
    ],
)
def test_overrides_as_people_type_them(key, text, value):
    config = load_recipe("demo")
    override(config, key, text)
    assert flatten_dict(asdict(to_settings(config)), sep=".")[key] == value


def test_a_recipe_file_may_set_only_some_keys(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("from ml_collections import ConfigDict\ndef get_config():\n    return ConfigDict({'seed': 7})\n")
    config = load_recipe(str(path))
    override(config, "model.sigma", "3")
    assert (to_settings(config).seed, to_settings(config).model.sigma) == (7, 3.0)


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text()
    assert set(flatten_dict(asdict(Settings()), sep=".")) <= set(re.findall(r"`([\w.]+)`", manual))


def test_the_help_lists_every_recipe(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert set(recipe_names()) <= set(re.findall(r"\w+", capsys.readouterr().out))
