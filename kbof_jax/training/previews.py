"""Pictures of what a model makes of a few validation subjects."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from kbof_jax.codecs.heatmaps import decode_heatmaps
from kbof_jax.core.crop import box_windows, to_grid, to_image
from kbof_jax.datasets.records import Dataset
from kbof_jax.media.crops import CropRequest, cut_crops
from kbof_jax.media.images import Pixels
from kbof_jax.models.generator import Generator, Maps, normalise_pixels
from kbof_jax.viz.pictures import contact_sheet, draw_fields, draw_heatmaps
from kbof_jax.viz.skeletons import draw_pose
from kbof_jax.weights.model_file import Model

_SUBJECTS = 8
_TILE_HEIGHT = 224


def draw_previews(generator: Generator, model: Model, dataset: Dataset) -> dict[str, Pixels]:
    """A row of tiles each for the poses, the heatmaps and the fields. The subjects are evenly spaced, not picked."""
    info, skeleton = model.info, model.info.skeleton
    subjects = dataset.subjects[np.unique(np.linspace(0, len(dataset.subjects) - 1, _SUBJECTS).astype(int))]
    windows = box_windows(subjects.boxes, info.input_size)
    request = CropRequest([dataset.pictures[index] for index in subjects.pictures], windows)
    tile_size = (_TILE_HEIGHT, _TILE_HEIGHT * info.input_size[1] // info.input_size[0])
    (crops,), (tiles,) = cut_crops([request], info.input_size), cut_crops([request], tile_size)

    maps, (cells, scores) = jax.device_get(_look(generator, info.sigma, model.variables, crops))
    keypoints = to_grid(to_image(cells, windows, info.map_size), windows, tile_size)
    rows = {
        "poses": list(map(partial(draw_pose, skeleton=skeleton), tiles, keypoints, scores)),
        "heatmaps": list(map(draw_heatmaps, tiles, maps.heatmaps[-1])),
    }
    if maps.fields:
        rows["fields"] = list(map(partial(draw_fields, limb_count=len(skeleton.limbs)), tiles, maps.fields[-1]))
    return {name: contact_sheet([row]) for name, row in rows.items()}


@partial(jax.jit, static_argnums=(0, 1))
def _look(generator: Generator, sigma: float, variables: Any, crops: Array) -> tuple[Maps, tuple[Array, Array]]:
    maps: Any = generator.apply(variables, normalise_pixels(crops))
    return maps, decode_heatmaps(maps.heatmaps[-1], sigma)
