import json
import shutil

import numpy as np
import pytest
from PIL import Image

from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.checks import check_subjects
from kbof_jax.datasets.figures import draw_figure
from kbof_jax.datasets.layout import open_for_evaluation, open_for_training
from kbof_jax.media.images import read_picture
from tests.helpers import read_labels, save_json


@pytest.fixture
def document(figures):
    return read_labels(figures)


@pytest.fixture
def read(figures, tmp_path):
    return lambda document: open_for_evaluation(save_json(tmp_path / "labels.json", document), figures / "val")


def test_reads_what_the_file_says(document, read):
    dataset = read(document)
    assert dataset.skeleton == COCO and dataset.notes == ()
    triples = np.array([entry["keypoints"] for entry in document["annotations"]]).reshape(6, 17, 3)
    np.testing.assert_array_equal(dataset.labels.keypoints, triples[..., :2])
    assert dataset.labels.areas.tolist() == [entry["area"] for entry in document["annotations"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_as_a_clean_one(document, read, figures, tmp_path, encoding):
    clean = read(document)
    for image in document["images"]:
        image["file_name"] = f"val\\{image['file_name']}"
    path = tmp_path / "mes étiquettes.JSON"
    path.write_text(json.dumps(document, indent=1), encoding, newline="\r\n")
    assert check_subjects(open_for_evaluation(path, figures)).fingerprint() == clean.fingerprint()


def test_missing_fields_are_derived_and_said(document, read):
    for entry in document["annotations"]:
        del entry["bbox"], entry["iscrowd"]
        entry.update(area=0, num_keypoints=0)
    dataset = read(document)
    assert len(dataset.subjects) == 6
    np.testing.assert_allclose(dataset.labels.boxes[:, :2], dataset.labels.keypoints.min(axis=1))
    np.testing.assert_allclose(dataset.labels.areas, 0.53 * dataset.labels.boxes[:, 2:].prod(axis=1))
    assert [note.split(",")[0] for note in dataset.notes] == [
        "6 annotations have no usable bbox",
        "6 annotations have no area",
    ]


def test_junk_under_flag_0_is_ignored(document, read):
    fingerprints = set()
    for junk in (0, 9999, None):
        document["annotations"][0].update(bbox=None)
        document["annotations"][0]["keypoints"][:3] = [junk, junk, 0]
        fingerprints.add(read(document).fingerprint())
    assert len(fingerprints) == 1


def test_crowds_empty_people_and_lost_boxes_get_no_crop_but_stay_in_the_labels(document, read):
    crowd, empty, lost = document["annotations"][:3]
    crowd["iscrowd"], empty["keypoints"], lost["bbox"] = True, [0] * 51, [500, 500, 10, 10]
    dataset = check_subjects(read(document))
    assert (len(dataset.labels), len(dataset.subjects)) == (6, 3)
    assert dataset.notes == ("1 annotations get no crop, as their box is empty or outside the picture.",)


def test_cocos_tables_follow_names_and_never_count_or_position(document, read):
    category = document["categories"][0]
    category["keypoints"] = [name.title().replace("_", " ") for name in COCO.joints[::-1]]
    backwards = read(document).skeleton
    assert backwards.sigmas == COCO.sigmas[::-1] and backwards.mirror_joints[:2] == (1, 0)
    assert backwards.limbs == tuple((16 - a, 16 - b) for a, b in COCO.limbs)
    category["keypoints"] = [f"point {number}" for number in range(17)]
    other = read(document)
    assert other.skeleton.sigmas == (0.05,) * 17 and other.skeleton.mirror_joints is None
    assert "nothing is flipped" in other.notes[1]


@pytest.mark.parametrize("pairs", [[[1, 2], [2, 3]], [[0, 1], [1, 2]], [[1, 2], [2, 3], [3, 3], [3, 99]]])
def test_limbs_count_from_0_or_1_and_bad_ones_are_dropped(document, read, pairs):
    document["categories"][0].update(keypoints=list("abcdefghijkmnopqs"), skeleton=pairs)
    assert read(document).skeleton.limbs == ((0, 1), (1, 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": [1, 2, 2]}, "51 finite numbers, but has 3"),
        ({"keypoints": [1, 2, 5] * 17}, "flag of 0"),
        ({"keypoints": [None, 2, 2] * 17}, "no finite position"),
        ({"bbox": [1, 2, "wide", 4]}, "'bbox' must be"),
        ({"image_id": 77}, "77, which is not in 'images'"),
    ],
)
def test_a_faulty_annotation_is_named(document, read, change, message):
    document["annotations"][2].update(change)
    with pytest.raises(UserError, match=rf"labels.json: annotations\[2\] \(id 3\).*{message}"):
        read(document)


def test_unusable_pictures_are_named(figures, tmp_path):
    copy = shutil.copytree(figures, tmp_path / "copy")
    (copy / "val/1.jpg").unlink()
    (copy / "val/2.jpg").write_bytes((copy / "val/2.jpg").read_bytes()[:1500])
    Image.new("RGB", (50, 50)).save(copy / "val/3.jpg")
    with pytest.raises(UserError, match=r"1 missing \(.*1.jpg\); 1 not a whole.*2.jpg\); 1 of another size.*3.jpg"):
        check_subjects(open_for_evaluation(copy, None))


@pytest.mark.parametrize("labelled_size", [(40, 20), (20, 40)])
def test_the_labelled_size_decides_on_exif_rotation(document, tmp_path, labelled_size):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "1.jpg", exif=exif)
    document["images"] = [{"id": 1, "file_name": "1.jpg", "width": labelled_size[0], "height": labelled_size[1]}]
    document["annotations"] = [document["annotations"][0] | {"bbox": [1, 1, 9, 9]}]
    dataset = check_subjects(open_for_evaluation(save_json(tmp_path / "labels.json", document), None))
    assert read_picture(dataset.pictures[0]).shape[1::-1] == labelled_size


def test_a_single_file_is_split_by_picture_and_seed(figures):
    file = figures / "annotations" / "person_keypoints_train.json"
    training, validation = open_for_training(file, None, seed=0)
    assert sorted(training.image_ids + validation.image_ids) == list(range(1, 13)) and len(validation.image_ids) == 1
    entry = read_labels(figures, "train")["annotations"][validation.image_ids[0] - 1]
    assert validation.labels.boxes.tolist() == [entry["bbox"]] and validation.labels.pictures.tolist() == [0]
    assert open_for_training(file, None, seed=0)[1].image_ids == validation.image_ids
    assert len({open_for_training(file, None, seed)[1].image_ids for seed in range(5)}) > 1


def test_cocos_other_annotation_files_are_passed_over(figures, tmp_path):
    copy = shutil.copytree(figures, tmp_path / "copy")
    (copy / "annotations" / "captions_val.json").write_text("{}")
    assert open_for_evaluation(copy, None).name == "copy/person_keypoints_val.json"


def test_generated_splits_share_no_figure(figures):
    training, validation = open_for_training(figures, None, seed=0)
    assert len(np.unique(np.concatenate([training.labels.keypoints, validation.labels.keypoints]), axis=0)) == 18


def test_no_colour_gives_a_generated_joint_away():
    at_joints = []
    for seed in range(100):
        pixels, annotation = draw_figure(np.random.default_rng(seed))
        x, y, _ = np.round(annotation["keypoints"]).astype(int).reshape(17, 3).T
        at_joints.append(pixels[y, x])
    assert np.std(at_joints, axis=0).min() > 50
