"""A run's first examples as the network will see them, with their targets."""

from dataclasses import replace

import cv2
import jax
import numpy as np
from jaxtyping import Array

from kbof_jax.media.images import Pixels
from kbof_jax.models.generator import restore_pixels
from kbof_jax.pipeline.batches import Batch, batches
from kbof_jax.pipeline.plan import Plan
from kbof_jax.training.method import Method
from kbof_jax.training.targets import Targets, make_images, make_targets
from kbof_jax.viz.pictures import TILES_IN_A_ROW, contact_sheet, draw_rows, tile_size


def draw_examples(method: Method, plan: Plan) -> Pixels:
    @jax.jit
    def on_device(batch: Batch) -> tuple[Array, Targets]:
        return restore_pixels(make_images(method, batch)), make_targets(method, batch)

    rows: list[list[Pixels]] = []
    for batch in batches(replace(plan, batch_size=TILES_IN_A_ROW, share=slice(None)), range(2), "opencv"):
        crops, targets = jax.device_get(on_device(batch))
        tiles = np.stack([cv2.resize(crop, tile_size(plan.crop_size)[::-1]) for crop in crops])
        cells = np.reshape(batch.keypoints, (len(crops), -1, targets.heatmaps.shape[-1], 2))
        labelled = np.reshape(batch.labelled, cells.shape[:-1])
        if batch.to_picture is not None:  # darken what is masked
            mask = np.stack([cv2.resize(own, tiles.shape[2:0:-1]) for own in targets.joint_weights])
            tiles = (tiles * (0.3 + 0.7 * mask[..., None])).astype(np.uint8)
        rows += draw_rows(tiles, cells, labelled, plan.dataset.skeleton, targets.heatmaps, targets.fields).values()
    return contact_sheet(rows)
