"""The difference between two evaluations, by a paired bootstrap over their pictures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from kbof_jax.core.errors import UserError
from kbof_jax.core.files import as_json, read_bytes, read_json
from kbof_jax.evaluation.scoring import FEWEST_PICTURES, METRICS_FILE, Evaluation
from kbof_jax.metrics.outcomes import RESAMPLES, Outcomes, interval

OUTCOMES_FILE = "outcomes.safetensors"
FORMAT_VERSION = 1

_PROTOCOL = ("boxes", "flip_test", "decoder", "precision", "detector", "input_size")


@dataclass(frozen=True)
class StoredEvaluation:
    folder: Path
    metrics: dict[str, Any]
    outcomes: Outcomes


def evaluation_files(evaluation: Evaluation) -> dict[str, bytes]:
    """What `read_evaluation` reads, by name."""
    files = {METRICS_FILE: as_json(evaluation.metrics)}
    if evaluation.outcomes:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(evaluation.outcomes).items()}
        files[OUTCOMES_FILE] = safetensors.numpy.save(arrays | {"format_version": np.array([FORMAT_VERSION])})
    return files


def read_evaluation(folder: Path) -> StoredEvaluation:
    """A folder that `kbof eval --out` wrote, or a run's."""
    folder = folder.parent if folder.name == METRICS_FILE else folder
    metrics = read_json(folder / METRICS_FILE) if (folder / METRICS_FILE).is_file() else None
    if not (isinstance(metrics, dict) and isinstance(metrics.get("protocol"), dict)):
        raise UserError(f"{folder} holds no evaluation. Give the --out folder of `kbof eval`, or a run's folder.")
    if not metrics.keys() & {"AP", "PCKh"}:
        raise UserError(f"{folder} has no score, as its data has no labelled keypoints. Evaluate on labelled data.")
    again = "Make it again with `kbof eval --out`."
    if not (folder / OUTCOMES_FILE).is_file():
        raise UserError(f"{folder} has no {OUTCOMES_FILE}, which holds each picture's result. {again}")
    try:
        arrays = safetensors.numpy.load(read_bytes(folder / OUTCOMES_FILE))
        if (version := arrays.pop("format_version").item()) > FORMAT_VERSION:
            raise UserError(f"{folder} has evaluation format {version}, which is newer than ours. Upgrade kbof-jax.")
        outcomes = Outcomes(**arrays)
        name, score = next(iter(outcomes.scores(np.ones((1, len(outcomes.hits)))).items()))
        if not abs(score[0] - metrics[name]) < 1e-9:
            raise UserError(f"{OUTCOMES_FILE} and {METRICS_FILE} in {folder} are of two evaluations. {again}")
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{OUTCOMES_FILE} or {METRICS_FILE} in {folder} is damaged. {again}") from error
    return StoredEvaluation(folder, metrics, outcomes)


def compare(first: StoredEvaluation, second: StoredEvaluation) -> dict[str, Any]:
    """Second minus first, as `kbof compare --json` prints it."""
    check_same_data(first, second)
    before, after = first.outcomes.resampled_scores(), second.outcomes.resampled_scores()
    main, *others, _ = before
    per_joint, protocols = f"{(others or [main])[0]}_per_joint", [own.metrics["protocol"] for own in (first, second)]
    labelled = first.outcomes.labelled > 0

    def difference(old: float, new: float, resampled: np.ndarray, pictures: int) -> dict[str, Any]:
        bounds = interval(resampled)
        is_clear = bounds is not None and pictures >= FEWEST_PICTURES and (bounds[0] > 0 or bounds[1] < 0)
        return {"first": old, "second": new, "difference": new - old, "interval": bounds, "more_than_noise": is_clear}

    pictures = int(labelled.any(axis=1).sum())
    overall = {
        name: difference(first.metrics[name], second.metrics[name], after[name] - before[name], pictures)
        for name in (main, *others)
    }
    of_joints = after["per_joint"] - before["per_joint"]
    joints = {
        name: difference(old, second.metrics[per_joint][name], of_joints[:, j], int(labelled[:, j].sum()))
        for j, (name, old) in enumerate(first.metrics[per_joint].items())
        if old is not None
    }
    settings = {key: [protocol.get(key) for protocol in protocols] for key in _PROTOCOL}
    return {
        "metric": main,
        **overall.pop(main),
        **overall,
        "per_joint_metric": per_joint.partition("_")[0],
        "per_joint": joints,
        "data": protocols[0]["data"],
        "pictures": pictures,
        "resamples": RESAMPLES,
        "protocol_differences": {
            key: pair for key, pair in settings.items() if pair[0] != pair[1] and None not in pair
        },
    }


def check_same_data(first: StoredEvaluation, second: StoredEvaluation) -> None:
    a, b = first.metrics["protocol"], second.metrics["protocol"]
    if a["data_fingerprint"] == b["data_fingerprint"] and a.get("sigmas") == b.get("sigmas"):
        return
    left_out = (a.get("left_out_as_trained_on") or 0) != (b.get("left_out_as_trained_on") or 0)
    described = [f"{own['subjects']} subjects in {own['images']} pictures of {own['data']}" for own in (a, b)]
    advice = "One model was trained on some of the pictures: use data that neither has seen." if left_out else ""
    raise UserError(
        f"{first.folder} and {second.folder} were scored on different labels: {' and '.join(described)}. "
        f"{advice or 'Evaluate both with the same --data and --skeleton.'}"
    )
