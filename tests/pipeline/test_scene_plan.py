from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.codecs.crowd_maps import known_cells
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.media.images import encode_image
from kbof_jax.pipeline.batches import batches
from kbof_jax.pipeline.plan import Augmentation
from kbof_jax.pipeline.scene_plan import ScenePlan
from tests.helpers import save_json


@pytest.fixture(params=[1, 12], ids=["small", "through patches"])
def plan(tmp_path, request):
    """A grey picture. Two people have a green left eye; a crowd and a person without keypoints are red."""
    scale, annotations = request.param, []
    pixels = np.full((90 * scale, 160 * scale, 3), 128, np.uint8)
    for x, y, kind in ((30, 30, "person"), (120, 60, "person"), (70, 25, "crowd"), (60, 65, "bare")):
        box = [scale * value for value in (x - 12, y - 12, 24, 24)]
        pixels[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = (0, 255, 0) if kind == "person" else (255, 0, 0)
        joints = [0, 0, 0, scale * x, scale * y, 2 * (kind == "person"), *[0] * 45]
        annotations.append(
            {"image_id": 1, "category_id": 1, "bbox": box, "keypoints": joints, "iscrowd": kind == "crowd"}
        )
    (tmp_path / "a.png").write_bytes(encode_image(pixels, ".png"))
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 160 * scale, "height": 90 * scale}],
        "annotations": [{"id": number} | entry for number, entry in enumerate(annotations)],
        "categories": [{"id": 1, "name": "person", "keypoints": COCO.joints}],
    }
    dataset = check_subjects(open_for_evaluation(Source(save_json(tmp_path / "labels.json", document))))
    return ScenePlan(dataset, Augmentation(scale=0.1, shift=0.03), (64, 64), (64, 64), 12, seed=0).with_patches()


def test_joints_and_masks_follow_the_pixels_through_every_augmentation(plan):
    (batch,) = batches(plan, range(1), "opencv")
    assert batch.keypoints.shape == (12, 2, 17, 2) and {*np.argwhere(batch.labelled)[:, 2]} == {1, 2}
    for (example, *_), (x, y) in zip(np.argwhere(batch.labelled), batch.keypoints[batch.labelled].round(), strict=True):
        assert batch.crops[example, int(y), int(x), 1] > 240
    known = np.asarray(
        known_cells(jnp.zeros((12, 64, 64, 1)), jnp.array(batch.to_picture), jnp.array(batch.unlabelled))
    )
    green = batch.crops[..., 1]  # none in the red boxes and the black padding
    assert not known[green < 25].any() and known[green > 115].all() and 0.3 < known.mean() < 0.6


def test_without_augmentation_the_picture_just_fits(plan):
    (batch,) = batches(replace(plan, augmentation=Augmentation(enabled=False), batch_size=1), range(1), "opencv")
    assert np.flatnonzero(batch.crops[0, :, 0, 1] > 64).tolist() == list(range(14, 50))
    assert batch.crops[0, 32, [0, -1]].min() > 115
