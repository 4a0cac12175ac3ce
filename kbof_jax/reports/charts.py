"""Curves as SVG, and bars."""

import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from kbof_jax.reports.page import Html, grid, html

Curve = Float[np.ndarray, "points 2"]

_COLOURS = ("#2b83c9", "#e07b00", "#009e73")
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 345, 8, 168
_MOST_POINTS, _MOST_DOTS = 300, 30


def curves(title: str, named: Mapping[str, Curve]) -> Html:
    """Values against the step. Both axes start at 0."""
    x_ticks, y_ticks = map(_ticks, np.concatenate(list(named.values())).max(axis=0))
    scale = np.array([(_RIGHT - _LEFT) / x_ticks[-1], (_TOP - _BOTTOM) / y_ticks[-1]])
    shapes, legend = [], []
    for tick in y_ticks:
        y = _BOTTOM + scale[1] * tick
        shapes.append(html(t'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>'))
        shapes.append(html(t'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{tick:g}</text>'))
    for tick in x_ticks[x_ticks % 1 == 0]:
        shapes.append(html(t'<text x="{_LEFT + scale[0] * tick:.1f}" y="184" text-anchor="middle">{tick:,.0f}</text>'))
    for (name, curve), colour in zip(named.items(), _COLOURS, strict=False):
        means = np.array([part.mean(axis=0) for part in np.array_split(curve, min(len(curve), _MOST_POINTS))])
        points = (means * scale + (_LEFT, _BOTTOM)).round(1).tolist()
        shapes.append(html(t'<polyline stroke="{colour}" points="{" ".join(f"{x},{y}" for x, y in points)}"/>'))
        if len(points) <= _MOST_DOTS:
            shapes += [html(t'<circle cx="{x}" cy="{y}" r="2.2" fill="{colour}"/>') for x, y in points]
        legend.append(html(t'<span style="color: {colour}">{name} {curve[-1, 1]:.3g}</span> '))
    drawing = html(t'<svg viewBox="0 0 370 190" role="img" aria-label="{title}">{shapes}</svg>')
    return html(t"<figure><figcaption>{title} {legend}</figcaption>{drawing}</figure>")


def bars(values: Mapping[str, float | None], form: str) -> Html:
    """Lengths are relative to the greatest. `form` is a format specification."""
    greatest, rows = max((value or 0 for value in values.values()), default=0) or 1, []
    for name, value in values.items():
        bar = html(t'<span><i style="width: {(value or 0) / greatest:.1%}"></i></span>')
        figure = "no label" if value is None else format(value, form)
        rows.append(html(t"<div><span>{name}</span>{bar}<span>{figure}</span></div>"))
    return grid("bars", rows)


def _ticks(greatest: float) -> np.ndarray:
    """Round numbers from 0 to just past it."""
    greatest = greatest or 1
    unit = 10.0 ** math.floor(math.log10(greatest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if greatest <= 5 * unit * factor)
    return step * np.arange(math.ceil(greatest / step) + 1)
