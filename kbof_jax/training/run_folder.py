"""A run's folder: its lock, its `config.json` and its best model."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from kbof_jax.core import hosts
from kbof_jax.core.errors import UserError
from kbof_jax.core.files import make_folder, read_json, read_text, write_atomically, write_json, write_together
from kbof_jax.evaluation.scoring import METRICS_FILE, rank
from kbof_jax.reports.page import Html
from kbof_jax.reports.run import write_run_report
from kbof_jax.training.checkpoints import CHECKPOINT_FOLDER, saved_steps
from kbof_jax.training.logs import LOG_FILE
from kbof_jax.training.settings import Settings
from kbof_jax.weights.model_file import Model, encode_model
from kbof_jax.weights.model_info import MODEL_FILE, ModelInfo, describe, read_info

FORMAT_VERSION = 2
PREVIEW_FILE = "predictions.png"
REPORT_PICTURES_FILE = ".report-pictures"
FIGURES_FOLDER = "figures"

_CONFIG_FILE = "config.json"
_INFO_FILE = "model.json"
_FILES = (_CONFIG_FILE, _INFO_FILE, MODEL_FILE, METRICS_FILE, LOG_FILE, PREVIEW_FILE, FIGURES_FOLDER, CHECKPOINT_FOLDER)


@contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Hold the folder for this run. A write that fails meanwhile is reported with what is left."""
    lock = FileLock(workdir / ".lock", blocking=False)
    try:
        hosts.from_first("taking the folder", lambda: _take(workdir, lock))
        if hosts.count() > 1:
            _check_shared(workdir)
        yield
    except OSError as error:
        saved = saved_steps(workdir)
        left = f"The checkpoint of step {saved[0]} is untouched" if saved else "There is no checkpoint yet"
        raise UserError(
            f"Cannot go on in {workdir}: {str(error).rstrip('.')}. {left}. Check the free space and the permissions, "
            "then run the same command again."
        ) from error
    finally:
        lock.release()


def _take(workdir: Path, lock: BaseFileLock) -> None:
    make_folder(workdir)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(
            f"Another run is using {workdir}. Stop it, or choose another --workdir. The processes of one job need "
            "--hosts."
        ) from error


def _check_shared(workdir: Path) -> None:
    """Otherwise a job whose hosts came back in another order would start again, without a word."""
    path, token = workdir / ".hosts", hosts.gather("choosing a token", secrets.token_bytes(16))[0]
    hosts.from_first("leaving the token", lambda: write_atomically(path, token))
    if not path.exists() or path.read_bytes() != token:
        raise UserError(f"{workdir} is not the folder that host 0 uses. Give a --workdir on storage that all share.")


def read_started_run(workdir: Path) -> dict[str, Any] | None:
    """The `config.json` of the run in this folder, or None if the folder holds nothing to keep."""
    path = workdir / _CONFIG_FILE
    stored = read_json(path) if path.exists() else None
    if not isinstance(stored, dict) or "run_format_version" not in stored:
        in_the_way = [name for name in _FILES if (workdir / name).exists()]
        if in_the_way:
            raise UserError(f"{workdir} is no run's folder, but holds {in_the_way[0]}. Choose another --workdir.")
        return None
    if stored["run_format_version"] not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{workdir} has run format {stored['run_format_version']}, but this version reads up to "
            f"{FORMAT_VERSION}. Upgrade kbof-jax."
        )
    if not saved_steps(workdir) and not (workdir / MODEL_FILE).exists():
        return None
    return stored


@hosts.first_only
def write_model_info(workdir: Path, info: ModelInfo) -> None:
    """Keep what the run took over from `init`, so that it resumes without that model."""
    write_atomically(workdir / _INFO_FILE, describe(info).encode())


def read_model_info(workdir: Path) -> ModelInfo | None:
    path = workdir / _INFO_FILE
    return read_info(path, read_text(path)) if path.exists() else None


@hosts.first_only
def write_config(workdir: Path, settings: Settings, **facts: object) -> None:
    write_json(workdir / _CONFIG_FILE, {"run_format_version": FORMAT_VERSION, **asdict(settings), **facts})


def best_metrics(workdir: Path) -> dict[str, Any]:
    return read_json(workdir / METRICS_FILE)


def keep_if_best(workdir: Path, model: Model, metrics: dict[str, Any], files: Mapping[str, bytes]) -> None:
    """Save the model with the files of its scores and pictures, unless an earlier one scored higher."""
    if not (workdir / METRICS_FILE).exists() or rank(best_metrics(workdir)) <= rank(metrics):
        write_together({workdir / name: own for name, own in {MODEL_FILE: encode_model(model), **files}.items()})


@hosts.first_only
def write_report(workdir: Path, settings: Settings) -> None:
    """From the folder's files, as the best model may be from before a resume."""
    path = workdir / REPORT_PICTURES_FILE
    pictures = Html(path.read_bytes().decode() if path.exists() else "")
    log = [json.loads(line) for line in (workdir / LOG_FILE).read_bytes().splitlines()]
    write_run_report(workdir, log, best_metrics(workdir), pictures, settings.flat())
