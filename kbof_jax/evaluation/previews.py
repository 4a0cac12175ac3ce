"""A model's poses, heatmaps and fields, drawn over what it is shown."""

from itertools import batched

import numpy as np

from kbof_jax.datasets.records import Dataset
from kbof_jax.inference.bottom_up import BottomUp, group_found
from kbof_jax.inference.predictor import Predictor, crops_of
from kbof_jax.media.crops import cut_crops, warp_smoothly
from kbof_jax.media.images import Pixels
from kbof_jax.viz.pictures import TILES_IN_A_ROW, contact_sheet, draw_rows, tile_size


def draw_previews(predictor: Predictor, dataset: Dataset, flip_test: bool = True) -> dict[str, Pixels]:
    """A row of tiles for each of the three. The subjects are evenly spaced, not picked."""
    info, route, count = predictor.info, predictor.route, len(dataset.subjects)
    request = crops_of(
        dataset.subjects[np.unique(np.linspace(0, count - 1, TILES_IN_A_ROW).astype(int))], dataset, info
    )
    (crops,), (tiles,) = (
        cut_crops([request], size, warp_smoothly) for size in (info.input_size, tile_size(info.input_size))
    )
    batches = [np.stack(part) for part in batched(crops, route.batch_size, strict=False)]
    maps, cells, scores = list(map(route.find_maps, batches)), [], []
    for found in route.find_joints(batches, flip_test and info.can_flip, predictor.decoder):
        for row in range(len(found.cells)):
            poses = group_found(found, row, info.skeleton) if isinstance(predictor, BottomUp) else None
            cells.append(found.cells[row, None] if poses is None else poses.keypoints)
            scores.append(found.scores[row, None] if poses is None else poses.keypoint_scores)
    joined = {name: np.concatenate([own[name] for own in maps]) for name in maps[0]}
    return {
        name: contact_sheet([row]) for name, row in draw_rows(tiles, cells, scores, info.skeleton, **joined).items()
    }
