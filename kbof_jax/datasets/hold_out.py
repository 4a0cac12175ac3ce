"""A validation split for data that has none."""

import math
import re
from collections import defaultdict
from itertools import chain

import numpy as np

from kbof_jax.datasets.records import Dataset

_SHARE = 0.15
_MOST_PICTURES = 2000
_SHORTEST_SERIES = 10
_ROBOFLOW_ENDING = re.compile(r"_[A-Za-z]+\.rf\.\w+$")  # which differs between augmented copies of one picture

Copies = list[int]


def hold_out(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Split by picture. Neighbouring frames are nearly the same, so each video gives one unbroken stretch."""
    labelled = np.unique(dataset.subjects.pictures).tolist()
    videos, loose = _series(dataset, labelled)
    if not videos and len(loose) < 2:
        return dataset, dataset.with_notes("Only one picture is labelled, so it serves for validation too.")
    random, share = np.random.default_rng(seed), min(_SHARE, _MOST_PICTURES / len(labelled))
    held = np.zeros(len(dataset.pictures), bool)
    for series in (*videos, [loose[index] for index in random.permutation(len(loose))]):
        length = math.ceil(share * len(series))
        start = random.integers(len(series) - length + 1)
        held[list(chain(*series[start : start + length]))] = True

    note = f"There is no validation split, so {held.sum()} of {len(labelled)} labelled pictures are held out"
    if len(videos) == 1 and not loose:
        names = [dataset.pictures[index].path.name for index in chain(*videos[0]) if held[index]]
        note += f". They look like frames of a video, so these are one unbroken stretch, {names[0]} to {names[-1]}"
    elif videos:
        note += f", in one unbroken stretch of each of {len(videos)} series that look like frames of a video"
    return dataset.select_pictures(~held), dataset.select_pictures(held).with_notes(f"{note}.")


def _series(dataset: Dataset, indices: list[int]) -> tuple[list[list[Copies]], list[Copies]]:
    """Pictures of one size and folder whose names differ only in their numbers, in that order; and the others."""
    groups: dict[tuple, dict[tuple, Copies]] = defaultdict(lambda: defaultdict(list))
    for index in indices:
        picture = dataset.pictures[index]
        parts = re.split(r"(\d+)", _ROBOFLOW_ENDING.sub("", picture.path.stem))
        group = picture.path.parent, picture.width, picture.height, *parts[::2]
        groups[group][tuple(map(int, parts[1::2]))].append(index)
    ordered = [[group[numbers] for numbers in sorted(group)] for group in groups.values()]
    videos = [series for series in ordered if len(series) >= _SHORTEST_SERIES]
    return videos, [copies for series in ordered if len(series) < _SHORTEST_SERIES for copies in series]
