"""A validation split for data that has none."""

import math
import re
from collections import defaultdict

import numpy as np

from kbof_jax.datasets.records import Dataset

_SHARE = 0.15
_MOST_PICTURES = 2000
_SHORTEST_SERIES = 10


def hold_out(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Split by picture. Neighbouring frames are nearly the same, so each video gives one unbroken stretch."""
    labelled = np.unique(dataset.labels.pictures[dataset.labels.scored]).tolist()
    if len(labelled) < 2:
        return dataset, dataset.with_notes("Only one picture is labelled, so it serves for validation too.")
    random, share = np.random.default_rng(seed), min(_SHARE, _MOST_PICTURES / len(labelled))
    videos, loose = _series(dataset, labelled)
    held = np.zeros(len(dataset.pictures), bool)
    for series in (*videos, random.permutation(loose).tolist()):
        length = math.ceil(share * len(series))
        start = random.integers(len(series) - length + 1)
        held[series[start : start + length]] = True

    note = f"There is no validation split, so {held.sum()} of {len(labelled)} labelled pictures are held out"
    if len(videos) == 1 and not loose:
        names = [dataset.pictures[index].path.name for index in videos[0] if held[index]]
        note += f". They look like frames of a video, so these are one unbroken stretch, {names[0]} to {names[-1]}"
    elif videos:
        note += f", in one unbroken stretch of each of {len(videos)} series that look like frames of a video"
    return dataset.select_pictures(~held), dataset.select_pictures(held).with_notes(f"{note}.")


def _series(dataset: Dataset, indices: list[int]) -> tuple[list[list[int]], list[int]]:
    """Pictures of one size and folder whose names differ only in their last number, in its order; and the others."""
    groups = defaultdict(list)
    for index in indices:
        picture = dataset.pictures[index]
        found = re.fullmatch(r"(.*?)(\d+)(\D*)", picture.path.stem)
        before, number, after = found.groups() if found else (picture.path.stem, 0, "")
        groups[picture.path.parent, before, after, picture.width, picture.height].append((int(number), index))
    ordered = [[index for _, index in sorted(group)] for group in groups.values()]
    videos = [series for series in ordered if len(series) >= _SHORTEST_SERIES]
    return videos, [index for series in ordered if len(series) < _SHORTEST_SERIES for index in series]
