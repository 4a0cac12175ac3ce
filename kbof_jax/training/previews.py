"""Rows of crops with their poses, heatmaps and fields: a model's predictions, or training's targets."""

from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import jax
import numpy as np
from jaxtyping import Array

from kbof_jax.core.crop import Size
from kbof_jax.core.skeleton import Skeleton
from kbof_jax.datasets.records import Dataset
from kbof_jax.inference.bottom_up import group_found
from kbof_jax.inference.decoding import decode_maps
from kbof_jax.inference.predictor import crops_of
from kbof_jax.inference.route import Joints
from kbof_jax.media.crops import Crops, cut_crops
from kbof_jax.media.images import Pixels
from kbof_jax.models.generator import Generator, Maps, normalise_pixels, restore_pixels
from kbof_jax.pipeline.batches import Batch, batches
from kbof_jax.pipeline.plan import Plan
from kbof_jax.training.method import Method
from kbof_jax.training.targets import Targets, make_images, make_targets
from kbof_jax.viz.pictures import contact_sheet, draw_fields, draw_heatmaps
from kbof_jax.viz.skeletons import draw_pose
from kbof_jax.weights.model_file import Model
from kbof_jax.weights.model_info import ModelInfo

_SUBJECTS = 8
_TILE_SIDE = 224


def draw_previews(generator: Generator, model: Model, dataset: Dataset) -> dict[str, Pixels]:
    """A row of tiles each for the poses, the heatmaps and the fields. The subjects are evenly spaced, not picked."""
    info = model.info
    subjects = dataset.subjects[np.unique(np.linspace(0, len(dataset.subjects) - 1, _SUBJECTS).astype(int))]
    request = crops_of(subjects, dataset, info)
    (crops,), (tiles,) = cut_crops([request], info.input_size), cut_crops([request], _tile_size(info.input_size))
    maps, found = jax.device_get(_look(generator, info, model.variables, crops))
    cells, scores = found.cells[:, None], found.scores[:, None]
    if info.mode == "bottom_up":
        crowds = [group_found(found, row, info.skeleton) for row in range(len(crops))]
        cells, scores = [poses.keypoints for poses in crowds], [poses.keypoint_scores for poses in crowds]
    rows = _draw_rows(tiles, cells, scores, maps.heatmaps[-1], maps.fields[-1] if maps.fields else None, info.skeleton)
    return {name: contact_sheet([row]) for name, row in rows.items()}


def draw_examples(method: Method, plan: Plan) -> Pixels:
    """The run's first crops as the network will see them, with their targets."""

    @jax.jit
    def on_device(batch: Batch) -> tuple[Array, Targets]:
        return restore_pixels(make_images(method, batch)), make_targets(method, batch)

    rows: list[list[Pixels]] = []
    for batch in batches(replace(plan, batch_size=_SUBJECTS, share=slice(None)), range(2), "opencv"):
        crops, targets = jax.device_get(on_device(batch))
        tiles = np.stack([cv2.resize(crop, _tile_size(plan.crop_size)[::-1]) for crop in crops])
        cells = np.reshape(batch.keypoints, (len(crops), -1, targets.heatmaps.shape[-1], 2))
        labelled = np.reshape(batch.labelled, cells.shape[:-1])
        if batch.to_picture is not None:  # darken what is masked
            mask = np.stack([cv2.resize(own, tiles.shape[2:0:-1]) for own in targets.joint_weights])
            tiles = (tiles * (0.3 + 0.7 * mask[..., None])).astype(np.uint8)
        rows += _draw_rows(tiles, cells, labelled, targets.heatmaps, targets.fields, plan.dataset.skeleton).values()
    return contact_sheet(rows)


def _tile_size(crop_size: Size) -> Size:
    return _TILE_SIDE * crop_size[0] // max(crop_size), _TILE_SIDE * crop_size[1] // max(crop_size)


def _draw_rows(
    tiles: Crops, cells: Any, scores: Any, heatmaps: Any, fields: Any, skeleton: Skeleton
) -> dict[str, list[Pixels]]:
    """`cells` and `scores` hold any number of poses for each tile."""

    scale = np.divide(tiles.shape[2:0:-1], heatmaps.shape[2:0:-1])

    def draw_all(tile: Pixels, poses: np.ndarray, pose_scores: np.ndarray) -> Pixels:
        for pose, own in zip(poses, pose_scores, strict=True):
            tile = draw_pose(tile, (pose + 0.5) * scale - 0.5, own, skeleton)
        return tile

    rows = {
        "poses": list(map(draw_all, tiles, cells, scores, strict=True)),
        "heatmaps": list(map(draw_heatmaps, tiles, heatmaps, strict=True)),
    }
    if fields is not None:
        rows["fields"] = list(map(partial(draw_fields, limb_count=len(skeleton.limbs)), tiles, fields, strict=True))
    return rows


@partial(jax.jit, static_argnums=(0, 1))
def _look(generator: Generator, info: ModelInfo, variables: Any, crops: Array) -> tuple[Maps, Joints]:
    maps: Any = generator.apply(variables, normalise_pixels(crops))
    return maps, decode_maps(maps, info, False, "highest")
