"""The plan of a bottom-up run: an example is a whole picture, with everyone in it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int

from kbof_jax.core.crop import Affine, grid_to_image, picture_boxes
from kbof_jax.datasets.records import UNLABELLED, Labels
from kbof_jax.pipeline.plan import Plan, Truth


@dataclass(frozen=True)
class ScenePlan(Plan):
    @cached_property
    def examples(self) -> Labels:
        """A row for each picture with a subject, whose window is all of it. It has no joints to crop closer to."""
        subjects = self.dataset.subjects
        rows = subjects[np.unique(subjects.pictures, return_index=True)[1]]
        return replace(rows, boxes=picture_boxes(self._sides[rows.pictures]), flags=np.zeros_like(rows.flags))

    def truth(self, examples: Labels, windows: Affine, mirror: np.ndarray) -> Truth:
        labels, sides = self.dataset.labels, self._sides[examples.pictures]
        people, others = self._people[examples.pictures], self._others[examples.pictures]
        labelled = (labels.flags[people] > UNLABELLED) & (people >= 0)[..., None]
        keypoints, labelled = self.on_map(labels.keypoints[people], labelled, windows, mirror)

        to_picture = grid_to_image(windows, self.map_size)
        to_picture[:, :, 2] += 0.5
        corners, spans = np.split(labels.boxes[others] * (others >= 0)[..., None], 2, axis=-1)
        unlabelled = np.concatenate([corners, corners + spans], axis=-1) / np.tile(sides, 2)[:, None]
        return Truth(keypoints, labelled, (to_picture / sides[..., None]).astype("f4"), unlabelled.astype("f4"))

    @cached_property
    def _sides(self) -> np.ndarray:
        return self.dataset.picture_sizes

    @cached_property
    def _people(self) -> Int[np.ndarray, "pictures people"]:
        return self._rows_by_picture(self.dataset.labels.scored)

    @cached_property
    def _others(self) -> Int[np.ndarray, "pictures boxes"]:
        """Crowds, and people without keypoints."""
        return self._rows_by_picture(~self.dataset.labels.scored)

    def _rows_by_picture(self, chosen: np.ndarray) -> Int[np.ndarray, "pictures most"]:
        """The chosen labels' rows, padded with -1 so that every batch has one shape."""
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(self.dataset.labels.pictures[rows], kind="stable")]
        pictures = self.dataset.labels.pictures[rows]
        places = np.arange(len(rows)) - np.searchsorted(pictures, pictures)
        table = np.full((len(self.dataset.pictures), places.max(initial=0) + 1), -1)
        table[pictures, places] = rows
        return table
