"""A run's folder: its lock, its `config.json` and its best model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from flax.traverse_util import flatten_dict

from kbof_jax.core.errors import UserError, first_few
from kbof_jax.core.files import make_folder, read_json, write_atomically, write_json
from kbof_jax.evaluation.report import METRICS_FILE, rank
from kbof_jax.training.checkpoints import CHECKPOINT_FOLDER, latest_step
from kbof_jax.training.logs import LOG_FILE
from kbof_jax.training.settings import Settings
from kbof_jax.weights.model_file import MODEL_FILE, Model, ModelInfo, describe, read_info, save_model

FORMAT_VERSION = 1
PREVIEW_FILE = "predictions.png"
FIGURES_FOLDER = "figures"

_CONFIG_FILE = "config.json"
_INFO_FILE = "model.json"
_FILES = (_CONFIG_FILE, _INFO_FILE, MODEL_FILE, METRICS_FILE, LOG_FILE, PREVIEW_FILE, FIGURES_FOLDER, CHECKPOINT_FOLDER)
# These leave the weights as they are, so a resumed run may change them. The data is compared by its fingerprint.
_FREE_TO_CHANGE = {
    "data",
    "images",
    "skeleton",
    "category",
    "eval_every",
    "log_every",
    "checkpoint_seconds",
    "input.engine",
}


@contextmanager
def locked(workdir: Path) -> Iterator[None]:
    make_folder(workdir)
    lock = FileLock(workdir / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(f"Another run is using {workdir}. Stop it, or choose another --workdir.") from error
    try:
        yield
    finally:
        lock.release()


def read_started_run(workdir: Path, settings: Settings) -> dict[str, Any] | None:
    """The `config.json` of the run that these settings continue, or None if the folder holds nothing to keep."""
    path = workdir / _CONFIG_FILE
    stored = read_json(path) if path.exists() else None
    if not isinstance(stored, dict) or "run_format_version" not in stored:
        in_the_way = [name for name in _FILES if (workdir / name).exists()]
        if in_the_way:
            raise UserError(f"{workdir} is no run's folder, but holds {in_the_way[0]}. Choose another --workdir.")
        return None
    if stored["run_format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{workdir} has run format {stored['run_format_version']}, but this version reads {FORMAT_VERSION}. "
            "Upgrade kbof-jax."
        )
    if latest_step(workdir) is None and not (workdir / MODEL_FILE).exists():
        return None

    old, new = _flat(Settings()) | flatten_dict(stored, sep="."), _flat(settings)  # later settings default to off
    resolved = {key for key in ("steps", "batch_size") if new[key] is None}  # the first start chose these
    resolved |= {"steps"} if settings.minutes else set()
    differences = [
        f"{key} was {old.get(key)} and is now {value}"
        for key, value in new.items()
        if key not in _FREE_TO_CHANGE | resolved and old.get(key) != value
    ]
    if differences:
        raise UserError(
            f"{workdir} holds a run with other settings: {first_few(differences, 5)}. "
            "Repeat its settings to resume it, or choose another --workdir."
        )
    return stored


def _flat(settings: Settings) -> dict[str, Any]:
    return flatten_dict(json.loads(json.dumps(asdict(settings))), sep=".")


def write_model_info(workdir: Path, info: ModelInfo) -> None:
    """Keep what the run took over from `init`, so that it resumes without that model."""
    write_atomically(workdir / _INFO_FILE, describe(info).encode())


def read_model_info(workdir: Path) -> ModelInfo | None:
    path = workdir / _INFO_FILE
    return read_info(path, json.dumps(read_json(path))) if path.exists() else None


def write_config(workdir: Path, settings: Settings, **facts: object) -> None:
    write_json(workdir / _CONFIG_FILE, {"run_format_version": FORMAT_VERSION, **asdict(settings), **facts})


def best_metrics(workdir: Path) -> dict[str, Any]:
    return read_json(workdir / METRICS_FILE)


def keep_if_best(workdir: Path, model: Model, metrics: dict[str, Any]) -> bool:
    """Save the model unless an earlier one scored higher."""
    if (workdir / METRICS_FILE).exists() and rank(best_metrics(workdir)) > rank(metrics):
        return False
    save_model(workdir / MODEL_FILE, model)
    write_json(workdir / METRICS_FILE, metrics)
    return True
