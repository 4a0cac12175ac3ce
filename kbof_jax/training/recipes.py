"""Recipes: ml_collections files that edit the default settings, and overrides of them."""

import ast
import runpy
from dataclasses import asdict
from functools import reduce
from operator import getitem
from pathlib import Path

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from kbof_jax.core.errors import UserError, suggest
from kbof_jax.core.typed import from_plain
from kbof_jax.training.settings import Settings

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the recipes inside the package; a checkout has them beside it.
_RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_TEXT_SETTINGS = ("data", "images", "skeleton", "category", "init")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def default_config() -> ConfigDict:
    """The paper's settings. The keys are locked; `to_settings` checks the values."""
    return ConfigDict(asdict(Settings()), type_safe=False).lock()


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _RECIPES.glob("*.py"))


def load_recipe(name: str) -> ConfigDict:
    """A built-in recipe by name, or the result of `get_config()` in a Python file."""
    path = _RECIPES / f"{name}.py" if name in recipe_names() else Path(name)
    if path.suffix != ".py" or not path.is_file():
        raise UserError(f"'{name}' is neither a recipe nor a Python file. {suggest(path.stem, recipe_names())}")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"{path} must define a working get_config(), but gave {type(error).__name__}: {cause}"
        ) from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return a ConfigDict, such as the one from default_config().")
    return ConfigDict(asdict(to_settings(config)), type_safe=False).lock()  # with any keys that it left out


def override(config: ConfigDict, key: str, text: str) -> None:
    """Set a dotted key from the text typed on a command line."""
    known = flatten_dict(asdict(Settings()), sep=".")
    if key not in known:
        same_ending = [name for name in known if name.endswith(f".{key.split('.')[-1]}") or name.startswith(f"{key}.")]
        advice = f"Did you mean {' or '.join(same_ending)}?" if same_ending else suggest(key, known)
        raise UserError(f"There is no setting config.{key}. {advice}")
    value = text if key in _TEXT_SETTINGS else _parse(text)
    if isinstance(known[key], tuple) and isinstance(value, int | float):
        value = (value,)
    *groups, name = key.split(".")
    reduce(getitem, groups, config)[name] = value


def to_settings(config: ConfigDict) -> Settings:
    return from_plain(Settings, config.to_dict(), "config")


def _parse(text: str) -> object:
    try:
        return ast.literal_eval(text.strip())
    except ValueError, SyntaxError:
        return _WORDS.get(text.lower(), text)
