import shutil
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kbof_jax.core.errors import UserError
from kbof_jax.datasets.hold_out import hold_out
from kbof_jax.datasets.label_checks import check_overlap
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation, open_for_training, read_for_training
from kbof_jax.media.images import Picture
from tests.helpers import assert_same_records, read_labels, save_json

# For training and for validation: the label file, the pictures' folder, and what the labels put before their names.
LAYOUTS = {
    "CVAT": [(f"annotations/person_keypoints_{s}.json", f"images/{s}", "") for s in ("Train", "Validation")],
    "Roboflow": [(f"{s}/_annotations.coco.json", s, "") for s in ("train", "valid")],
    "COCO": [(f"annotations/person_keypoints_{s}2017.json", f"{s}2017", "") for s in ("train", "val")],
    "research": [(f"annotations/ap10k-{s}-split1.json", f"data/{s[0]}", f"{s[0]}/") for s in ("train", "val")],
    "CVAT default": [(f"annotations/person_keypoints_{s}.json", f"images/{s}", "") for s in ("default", "val")],
    "two CVAT exports": [(f"{s}/annotations/default.json", f"{s}/images/default", "") for s in ("train", "val")],
    "other words": [("Training.JSON", "images/train", ""), ("val.json", "images/validation", "")],
    "another machine": [(f"{s}.json", f"Photos/{s}", f"C:\\Users\\me\\photos\\{s}\\") for s in ("train", "val")],
}  # fmt: skip


def checked(data):
    return open_for_training(read_for_training(Source(data)), seed=0)


@pytest.mark.parametrize("tool", LAYOUTS)
def test_every_tools_folders_give_the_same_records(figures, tmp_path, tool):
    for split, (file, folder, prefix) in zip(("train", "val"), LAYOUTS[tool], strict=True):
        shutil.copytree(figures / split, tmp_path / folder)
        labels = read_labels(figures, split)
        labels["categories"].insert(0, {"id": 0, "name": "workspace", "supercategory": "none"})
        for image in labels["images"]:
            image["file_name"] = prefix + image["file_name"]
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        save_json(tmp_path / file, labels)
    save_json(tmp_path / "notes.json", {})
    for ours, theirs in zip(checked(figures), checked(tmp_path), strict=True):
        assert_same_records(ours, theirs)


def test_the_folder_that_an_archive_leaves_round_the_data_is_entered(figures, tmp_path):
    shutil.copytree(figures, tmp_path / "export"), (tmp_path / "__MACOSX").mkdir()
    assert_same_records(checked(tmp_path)[0], checked(figures)[0])


def test_labels_that_are_not_used_are_named(figures, tmp_path):
    copy = shutil.copytree(figures, tmp_path / "copy")
    save_json(copy / "annotations/day2.json", read_labels(figures))
    assert "not used: day2.json" in checked(copy)[0].notes[0]


def test_another_folder_does_not_stand_in_for_the_one_that_is_named(figures, tmp_path):
    labels = read_labels(figures)
    for image in labels["images"]:
        image["file_name"] = f"video2/{image['file_name']}"
    shutil.copytree(figures / "train", tmp_path / "video1")
    with pytest.raises(UserError, match="6 missing"):
        check_subjects(open_for_evaluation(Source(save_json(tmp_path / "labels.json", labels))))


def test_validation_labels_on_the_training_pictures_are_refused(figures):
    splits = open_for_training(read_for_training(Source(figures, figures / "train")), seed=0)
    with pytest.raises(UserError, match="with other labels"):
        check_overlap(*splits)


def test_case_and_accents_need_not_match(figures, tmp_path):
    labels = read_labels(figures)
    for image in labels["images"]:
        shutil.copy(figures / "val" / image["file_name"], tmp_path / f"été {image['id']}.JPG")
        image["file_name"] = unicodedata.normalize("NFD", f"Été {image['id']}.jpg")
    save_json(tmp_path / "export.json", labels)
    assert len(check_subjects(open_for_evaluation(Source(tmp_path))).subjects) == 6


def test_a_missing_picture_is_never_replaced_by_a_namesake(figures, tmp_path):
    copy = shutil.copytree(figures, tmp_path / "copy")
    shutil.rmtree(copy / "val")
    with pytest.raises(UserError, match="6 missing"):
        checked(copy)


def test_cocos_other_annotation_files_are_passed_over(figures, tmp_path):
    copy = shutil.copytree(figures, tmp_path / "copy")
    (copy / "annotations" / "captions_val.json").write_text('{"images": []}')
    save_json(copy / "annotations" / "keypoints_val_results.json", [{"image_id": 1, "center": [0, 0]}])
    (copy / "deploy.yaml").write_text("a: 1\n---\nb: 2")
    assert open_for_evaluation(Source(copy)).name == "copy/person_keypoints_val.json"
    (copy / "annotations" / "more_keypoints_val.json").write_text('{"images": []}')
    with pytest.raises(UserError, match="several label files for one split"):
        open_for_evaluation(Source(copy))


def test_a_test_split_never_trains_or_validates(figures, tmp_path):
    copy = shutil.copytree(figures, tmp_path / "copy")
    (copy / "val").rename(copy / "test")
    (copy / "annotations/person_keypoints_val.json").rename(copy / "annotations/person_keypoints_test.json")
    assert {picture.path.parent.name for split in checked(copy) for picture in split.pictures} == {"train"}
    with pytest.raises(UserError, match="Pass --split test"):
        open_for_evaluation(Source(copy))
    assert len(open_for_evaluation(Source(copy), "test").pictures) == 6


def test_a_single_file_is_split_by_picture_and_seed(figures):
    stated = read_for_training(Source(figures / "annotations" / "person_keypoints_train.json"))
    training, validation = open_for_training(stated, seed=0)
    assert sorted(training.image_ids + validation.image_ids) == list(range(1, 13)) and len(validation.image_ids) == 2
    entries = [read_labels(figures, "train")["annotations"][image - 1] for image in validation.image_ids]
    assert validation.labels.boxes.tolist() == [entry["bbox"] for entry in entries]
    assert open_for_training(stated, seed=0)[1].image_ids == validation.image_ids
    assert len({open_for_training(stated, seed)[1].image_ids for seed in range(5)}) > 1


@pytest.mark.parametrize("seed", range(5))
def test_each_video_gives_one_unbroken_stretch_and_photos_are_scattered(figures, seed):
    random, dataset = np.random.default_rng(seed), open_for_evaluation(Source(figures))
    pictures = [Picture(Path(f"{video}/frame{5 * n}.png"), 900, 900) for video in "ab" for n in random.permutation(40)]
    pictures += [Picture(Path(f"photos/frame{5 * n}.png"), 910 + n, 900) for n in range(40)]
    labels = replace(dataset.labels[np.zeros(120, int)], pictures=np.arange(120))
    held = hold_out(replace(dataset, image_ids=tuple(range(120)), pictures=tuple(pictures), labels=labels), seed)[1]
    for folder in ("a", "b", "photos"):
        frames = sorted(int(own.path.stem[5:]) for own in held.pictures if own.path.parent.name == folder)
        assert len(frames) == 6 and (frames[-1] - frames[0] == 25) == (folder != "photos")


@pytest.mark.parametrize("form", ["frame_{n}_jpg.rf.{hash}.jpg", "frame{n}_cam{copy}.jpg"])
def test_copies_and_other_views_of_a_frame_are_held_out_with_it(figures, form):
    dataset, random = open_for_evaluation(Source(figures)), np.random.default_rng(0)
    names = [form.format(n=n, copy=copy, hash=random.bytes(16).hex()) for copy in range(3) for n in range(40)]
    labels = replace(dataset.labels[np.zeros(120, int)], pictures=np.arange(120))
    pictures = tuple(Picture(Path(name), 900, 900) for name in names)
    held = hold_out(replace(dataset, image_ids=tuple(range(120)), pictures=pictures, labels=labels), 0)[1]
    assert len(held.pictures) == 18 and np.ptp(np.array(held.image_ids) % 40) <= 6
