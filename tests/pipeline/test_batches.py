import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from kbof_jax.core.crop import to_image, window_areas
from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.pipeline.batches import batches
from kbof_jax.pipeline.plan import Augmentation, Plan
from tests.helpers import STORED, assert_trees_close, read_labels, save_json


def plan_for(folder, batch_size=4, seed=0, **augmentation):
    dataset = check_subjects(open_for_evaluation(Source(folder)))
    return Plan(dataset, Augmentation(**augmentation), (64, 48), (16, 12), batch_size, seed)


def order(plan, steps):
    return [picture.path.name for step in steps for picture in plan.batch(step).request.pictures]


def test_each_epoch_shows_everyone_once_in_a_new_order(figures):
    seen = order(plan_for(figures), range(3))
    assert sorted(seen[:6]) == sorted(seen[6:]) == [f"{number}.jpg" for number in range(1, 7)]
    assert seen[:6] != seen[6:]
    assert seen != order(plan_for(figures, seed=1), range(3))


def test_a_step_depends_on_neither_earlier_steps_nor_the_batch_size(figures):
    later = next(batches(plan_for(figures), range(5, 6), "opencv"))
    assert_trees_close(later, list(batches(plan_for(figures), range(6), "opencv"))[5])
    np.testing.assert_array_equal(plan_for(figures, batch_size=2).batch(11).keypoints, later.keypoints[2:])


def test_keypoints_follow_the_window_and_swap_sides_in_a_mirror(figures):
    plan = plan_for(figures, batch_size=60, half_body=0.3, shift=0.1)
    (pictures, windows), keypoints, *_ = plan.batch(0)
    truth = plan.dataset.labels.keypoints[[plan.dataset.pictures.index(picture) for picture in pictures]]
    mirrored = np.linalg.det(windows[:, :, :2]) < 0
    assert 15 < mirrored.sum() < 45
    truth[mirrored] = truth[mirrored][:, list(COCO.mirror_joints)]
    np.testing.assert_allclose(to_image(keypoints, windows, (16, 12)), truth, atol=1e-3)


def test_augmentation_keeps_to_its_limits_and_can_be_switched_off(figures):
    varied = plan_for(figures, batch_size=2000, flip=0.0).batch(0).request.windows
    plain = plan_for(figures, batch_size=2000, enabled=False, half_body=1.0).batch(0).request.windows
    zoom = np.sqrt(window_areas(varied) / window_areas(plain))
    degrees = np.degrees(np.arctan2(varied[:, 1, 0], varied[:, 0, 0]))
    assert (zoom.min(), zoom.max(), degrees.min(), degrees.max()) == pytest.approx((0.75, 1.25, -60, 60))
    assert (degrees != 0).mean() == pytest.approx(0.6, abs=0.04)
    assert len(np.unique(plain, axis=0)) == 6


def test_shifts_and_erased_rectangles_keep_to_their_limits(figures):
    varied, plain = (plan_for(figures, 2000, **more).batch(0) for more in ({"shift": 0.1, "erase": 0.3}, {}))
    dataset = plan_for(figures).dataset
    sides = dataset.subjects.boxes[[dataset.pictures.index(picture) for picture in plain.request.pictures], 2:]
    shifts = (varied.request.windows - plain.request.windows)[:, :, 2] / sides
    assert (shifts.min(), shifts.max()) == pytest.approx((-0.2, 0.2)) and plain.erased is None
    assert (varied.erased[:, 2] > varied.erased[:, 0]).mean() == pytest.approx(0.3, abs=0.04)
    assert varied.erased.min() >= 0 and varied.erased.max() <= 1


def test_only_the_ending_is_mild(figures):
    plan = replace(plan_for(figures, 200, mild_ending=0.2, colour=0.3), steps=10)
    limits = [np.abs(plan.batch(step).colour - 1).max() for step in (0, 7, 8, 9)]
    assert limits == pytest.approx([0.3, 0.3, 0.1, 0.1], abs=0.01)


def test_half_body_crops_centre_on_one_half(figures):
    keypoints = plan_for(figures, batch_size=300, half_body=1.0).batch(0).keypoints
    upper, lower = (np.isclose(half.mean(axis=1), [5.5, 7.5]).all(axis=1) for half in np.split(keypoints, [11], axis=1))
    assert (upper ^ lower).all() and upper.mean() == pytest.approx(0.7, abs=0.08)


def test_a_skeleton_without_clear_pairs_is_never_mirrored(figures):
    plan = plan_for(figures, batch_size=50)
    unnamed = replace(plan.dataset, skeleton=replace(COCO, joints=tuple(map(str, range(17)))))
    assert (np.linalg.det(replace(plan, dataset=unnamed).batch(0).request.windows[:, :, :2]) > 0).all()


def assert_engines_agree(plan):
    for tfdata, opencv in zip(*(batches(plan, range(2, 8), engine) for engine in ("tfdata", "opencv")), strict=True):
        assert tfdata.crops.dtype == opencv.crops.dtype == np.uint8
        assert_trees_close(tfdata[1:], opencv[1:])
        difference = np.abs(tfdata.crops.astype(int) - opencv.crops)
        assert difference.max() <= 8 and difference.mean() < 0.3  # OpenCV 4 places samples to 1/32 of a pixel


def test_engines_agree_on_every_kind_of_file(figures, tmp_path):
    copy = shutil.copytree(figures, tmp_path / "é copy")
    for number, (mode, kind) in enumerate(
        [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "WEBP")]
    ):
        path = copy / "val" / f"{number + 1}.jpg"
        Image.open(path).convert(mode).save(path, kind)
    assert_engines_agree(plan_for(copy, half_body=0.3))


def test_engines_agree_on_photos(coco_small):
    assert_engines_agree(plan_for(coco_small, batch_size=16, half_body=0.3))


@pytest.mark.parametrize("engine", ["tfdata", "opencv"])
@pytest.mark.parametrize(
    "spoil",
    [lambda _: b"no picture", lambda old: old[:-300], lambda old: old[:-300] + bytes(8) + old[-292:]],
    ids=["replaced", "truncated", "still decodes"],
)
def test_a_picture_that_breaks_in_mid_run_is_named(figures, tmp_path, engine, spoil):
    path = shutil.copytree(figures, tmp_path / "copy") / "val" / "3.jpg"
    stream = batches(plan_for(tmp_path / "copy"), range(100), engine)
    for _ in range(6):
        next(stream)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UserError, match=r"3\.jpg"):
        list(stream)


@pytest.mark.parametrize("engine", ["tfdata", "opencv"])
def test_the_hosts_shares_make_up_the_batch(figures, engine):
    plan = plan_for(figures, batch_size=4)
    first, second = (next(batches(replace(plan, share=slice(at, at + 2)), range(3, 4), engine)) for at in (0, 2))
    whole = next(batches(plan, range(3, 4), engine))
    assert_trees_close([np.concatenate(pair) for pair in zip(first[:4], second[:4], strict=True)], list(whole[:4]))


def test_patches_of_large_pictures_give_the_same_crops(figures, tmp_path):
    labels, scale = read_labels(figures), 14
    for image, entry in zip(labels["images"], labels["annotations"], strict=True):
        image.update(width=scale * image["width"], height=scale * image["height"])
        picture = Image.open(figures / "val" / image["file_name"])
        picture.resize((image["width"], image["height"])).save(tmp_path / image["file_name"], quality=95)
        entry["bbox"] = [scale * side for side in entry["bbox"]]
    plan = plan_for(save_json(tmp_path / "large.json", labels), batch_size=12, shift=0.05)
    plan = replace(plan, crop_size=(192, 144))
    patched = plan.with_patches()
    assert all(picture.stored and picture.width < 1000 for picture in patched.batch(0).request.pictures)
    whole, small = (next(batches(own, range(1), "opencv")) for own in (plan, patched))
    assert_trees_close(whole[1:], small[1:])
    difference = np.abs(whole.crops.astype(int) - small.crops).mean()
    assert difference < 1.5 and difference < np.abs(whole.crops.astype(int) - np.roll(small.crops, 1, 2)).mean() / 2
    assert_engines_agree(patched)


def test_engines_agree_on_prepared_data():
    assert_engines_agree(plan_for(STORED / "prepared_v1"))
