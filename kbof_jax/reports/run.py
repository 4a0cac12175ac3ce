"""A run's report: its curves, and its best model's evaluation."""

from pathlib import Path
from typing import Any

import numpy as np

from kbof_jax.reports.charts import curves
from kbof_jax.reports.page import Html, facts, grid, html, section, write_page
from kbof_jax.reports.scores import joint_errors, overview, protocol

_CHARTS = {
    "Validation": {"AP": "AP", "PCK": "PCK", "PCKh": "PCKh"},
    "Supervised losses": {"heatmap_loss": "heatmaps", "field_loss": "fields"},
    "Reconstruction losses": {"real_loss": "real", "fake_loss": "predicted"},
    "Balance": {"k": "k_t"},
    "Learning rate": {"learning_rate": "rate"},
    "Speed": {"examples_per_second": "examples/s"},
}


def write_run_report(
    workdir: Path, log: list[dict[str, Any]], best: dict[str, Any], pictures: Html, settings: dict[str, Any]
) -> None:
    """`log` holds the lines of `metrics.jsonl`, and `pictures` the best model's from `pictures_of`."""
    charts = []
    for title, keys in _CHARTS.items():
        named = {
            name: [(line["step"], line[key]) for line in log if line.get(key) is not None] for key, name in keys.items()
        }
        if known := {name: np.array(points) for name, points in named.items() if points}:
            charts.append(curves(title, known))
    progress = (
        f"Step {log[-1]['step']:,} of {settings['steps']:,}. The best model, shown here, is from step {best['step']:,}."
    )
    explanation = "Against the step. k_t rises while predicted heatmaps are clearly easier to rebuild than real ones."
    sections = [
        html(t"<p>{progress}</p>"),
        overview(best),
        section("Curves", explanation, grid("charts", charts)),
        joint_errors(best),
        pictures,
        protocol(best),
        html(t"<details><summary>Settings</summary>{facts(settings.items())}</details>"),
    ]
    write_page(workdir, f"Run {workdir.resolve().name}", sections)
