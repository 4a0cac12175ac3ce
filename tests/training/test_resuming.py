from dataclasses import asdict
from pathlib import Path

import pytest

from kbof_jax import UserError, load_recipe
from kbof_jax.training.recipes import to_settings
from kbof_jax.training.resuming import check_same_settings, with_stored_discriminator


def settings_of(recipe, adversarial_weight=None):
    config = load_recipe(recipe)
    if adversarial_weight is not None:
        config.loss.adversarial_weight = adversarial_weight
    return to_settings(config)


def test_only_a_fine_tuning_run_keeps_a_discriminator_that_its_recipe_lacks():
    began = settings_of("finetune", 0.01)
    assert settings_of("finetune") != began == with_stored_discriminator(asdict(began), settings_of("finetune"))
    stored = asdict(settings_of("demo"))
    with pytest.raises(UserError, match=r"adversarial_weight was 0\.01"):
        check_same_settings(stored, Path(), with_stored_discriminator(stored, settings_of("demo", 0.0)))
