"""The recipe that `train` and `check` are given, with the flags and overrides applied."""

from argparse import Namespace

from ml_collections import ConfigDict

from kbof_jax.core.errors import UserError
from kbof_jax.training.recipes import load_recipe, override

_SETTINGS = ("data", "images", "skeleton", "category", "init", "precision", "steps", "minutes")


def choose_recipe(options: Namespace) -> tuple[str, ConfigDict]:
    """Its name or file, and its settings."""
    flags = {name: value for name in _SETTINGS if (value := vars(options).get(name)) is not None}
    changes = options.overrides + [(name, str(value)) for name, value in flags.items()]
    changed = {key for key, _ in changes}
    recipe = options.config or ("finetune" if "data" in changed else "demo")
    if recipe == "bottom_up" and "data" in changed:
        recipe = "bottom_up_finetune"
    config = load_recipe(recipe)
    lengths = changed & {"minutes", "steps", "epochs"}
    if len(lengths) > 1:
        raise UserError(f"The run's length is given as both {' and '.join(sorted(lengths))}. Keep one of them.")
    if lengths:  # the length that was typed replaces the recipe's, in whatever unit
        config.minutes = config.steps = None
    for key, text in changes:
        override(config, key, text)
    return recipe, config
