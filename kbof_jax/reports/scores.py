"""The sections that show an evaluation, in its own report and in a run's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.core.errors import UserError
from kbof_jax.datasets.picture_checks import check_pictures
from kbof_jax.evaluation.scoring import Evaluation, headlines, what_was_scored
from kbof_jax.media.images import Pixels, encode_image
from kbof_jax.reports.charts import bars
from kbof_jax.reports.page import Html, facts, grid, html, notes, picture, section, write_page
from kbof_jax.viz.labels import draw_case

_CASES = 6
_PREVIEWS = {
    "poses": "Poses, with the left side in orange and the right in blue",
    "heatmaps": "Heatmaps, with a hue for each joint",
    "fields": "Fields, with the hue showing each limb's direction",
}
_UNSHOWN = ("notes", "sigmas", "data_fingerprint")


def write_evaluation_report(
    folder: Path, name: str, evaluation: Evaluation, previews: Mapping[str, Pixels]
) -> Path | None:
    metrics = evaluation.metrics
    sections = [overview(metrics), joint_errors(metrics), pictures_of(evaluation, previews), protocol(metrics)]
    return write_page(folder, f"Evaluation of {name}", sections)


def overview(metrics: dict[str, Any]) -> Html:
    cards, digits = [], 1 if "PCKh" in metrics else 3
    for name, value in headlines(metrics).items():
        bounds = " to ".join(f"{bound:.{digits}f}" for bound in metrics.get("intervals", {}).get(name, ()))
        cards.append(html(t"<div>{name}<b>{value:.{digits}f}</b><small>{bounds}</small></div>"))
    what = what_was_scored(metrics)
    ranges = " Ranges are 95 % intervals over the choice of pictures." if metrics.get("intervals") else ""
    return section("Scores", f"{what}.{ranges}", grid("scores", cards), notes(metrics["protocol"]["notes"]))


def joint_errors(metrics: dict[str, Any]) -> Html:
    if not headlines(metrics):
        return Html()
    name, whole, limit = (
        ("PCKh", 100, "half the head's size") if "PCKh" in metrics else ("PCK", 1, "a tenth of the box")
    )

    def missed(scores: Mapping[str, float | None]) -> Html:
        return bars({key: None if score is None else 1 - score / whole for key, score in scores.items()}, ".1%")

    by_joint = missed(metrics[f"{name}_per_joint"])
    by_kind = missed({kind: metrics[f"{name}_{kind}"] for kind in ("visible", "hidden")})
    sections = [
        section("Errors per joint", f"The share of labelled joints missed by more than {limit}.", by_joint),
        section("Hidden against visible joints", "The same share, by how the labels flag each joint.", by_kind),
    ]
    return html(t"{sections}")


def pictures_of(evaluation: Evaluation, previews: Mapping[str, Pixels]) -> Html:
    """The worst and best cases, and any heatmaps and fields."""
    parts = _cases(evaluation)
    if previews:
        rows = [picture(encode_image(pixels, ".jpg"), _PREVIEWS[name]) for name, pixels in previews.items()]
        parts.append(section("Heatmaps and fields", "For evenly spaced subjects, not picked ones.", *rows))
    return html(t"{parts}")


def protocol(metrics: dict[str, Any]) -> Html:
    known = {key: value for key, value in metrics["protocol"].items() if value is not None and key not in _UNSHOWN}
    return section("Protocol", "", facts((key.replace("_", " "), value) for key, value in known.items()))


def _cases(evaluation: Evaluation) -> list[Html]:
    if evaluation.pairing is None:
        return []
    dataset, (keypoints, closeness) = evaluation.scored, evaluation.pairing
    rows = np.flatnonzero(dataset.labels.scored & (dataset.labels.boxes[:, 2:].max(axis=1) > 0))
    rows = rows[np.argsort(closeness[rows], kind="stable")]
    chosen = {
        "Worst cases": rows[: min(_CASES, (len(rows) + 1) // 2)],
        "Best cases": rows[::-1][: min(_CASES, len(rows) // 2)],
    }
    measure = "{:.0%} of joints found" if dataset.has_head_sizes else "OKS {:.2f}"

    def case(row: int) -> Html:
        found = "no pose" if np.isnan(keypoints[row]).any() else measure.format(closeness[row])
        name = dataset.pictures[dataset.labels.pictures[row]].path.name
        return picture(encode_image(draw_case(dataset, row, keypoints[row]), ".jpg"), f"{found}, {name}")

    try:
        dataset = check_pictures(dataset, dataset.labels.pictures[np.concatenate(list(chosen.values()))], alone=True)
        legend = "The skeleton is the prediction. Green dots are the labels, each with a line to its predicted joint."
        return [
            section(title, legend, grid("cases", list(map(case, own)))) for title, own in chosen.items() if len(own)
        ]
    except UserError:  # a predictions file is scored without them
        return [section("Worst and best cases", "The pictures cannot be read. To see them here, pass --images.")]
