import json
import shutil

import numpy as np
import pytest
from PIL import Image

from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.figures import draw_figure
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation, read_for_training
from kbof_jax.media.images import read_picture
from tests.helpers import read_labels, save_json


@pytest.fixture
def document(figures):
    return read_labels(figures)


@pytest.fixture
def read(figures, tmp_path):
    return lambda document: open_for_evaluation(Source(save_json(tmp_path / "labels.json", document), figures / "val"))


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
    assert check_subjects(open_for_evaluation(Source(path, figures))).fingerprint() == clean.fingerprint()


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
        "6 annotations have a missing or stale num_keypoints",
        "6 annotations have no iscrowd",
    ]


def test_junk_under_flag_0_is_ignored(document, read):
    fingerprints = set()
    for junk in (0, 9999, None):
        document["annotations"][0].update(bbox=None)
        document["annotations"][0]["keypoints"][:3] = [junk, junk, 0]
        fingerprints.add(read(document).fingerprint())
    assert len(fingerprints) == 1


@pytest.mark.parametrize("corner", [500, -500])
def test_crowds_empty_people_and_lost_boxes_get_no_crop_but_stay_in_the_labels(document, read, corner):
    crowd, empty, lost = document["annotations"][:3]
    crowd["iscrowd"], lost["bbox"] = True, [corner, 10, 10, 10]
    empty.update(keypoints=[0] * 51, num_keypoints=0)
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


@pytest.mark.parametrize(
    ("pairs", "limbs", "note"),
    [
        ([[1, 2], [2, 3]], ((0, 1), (1, 2)), "not COCO's joints"),
        ([[0, 1], [1, 2]], ((0, 1), (1, 2)), "from 0"),
        ([[1, 2], [2, 3], [3, 3], [2, 3]], ((0, 1), (1, 2)), "2 limbs are repeats"),
        ([[1, 2], [2, 3], [3, 18]], (), "do not exist"),
        ([["a", "b"], ["b", "c"]], ((0, 1), (1, 2)), "not COCO's joints"),
        ([1, 2, 3], (), "not pairs"),
        ([[0, 1], [16, 17]], (), "do not exist"),
    ],
)
def test_limbs_count_from_0_or_1_and_another_skeletons_are_not_used(document, read, pairs, limbs, note):
    document["categories"][0].update(keypoints=list("abcdefghijkmnopqs"), skeleton=pairs)
    dataset = read(document)
    assert dataset.skeleton.limbs == limbs and note in dataset.notes[0]


@pytest.mark.parametrize("categories", [[], [{"id": 1, "name": "thing"}]])
def test_joints_without_names_are_numbered_and_never_taken_for_cocos(document, read, categories):
    skeleton = read(document | {"categories": categories}).skeleton
    assert skeleton.joints[::16] == ("1", "17") and skeleton.mirror_joints is None and set(skeleton.sigmas) == {0.05}


def test_stated_sigmas_win_over_cocos(document, read):
    document["categories"][0]["sigmas"] = [0.1] * 17
    assert read(document).skeleton.sigmas == (0.1,) * 17


def test_keypoints_may_be_nested_and_numbers_may_be_text(document, read):
    clean = read(document).fingerprint()
    for entry in document["annotations"]:
        entry.update(keypoints=np.reshape(entry["keypoints"], (17, 3)).tolist(), bbox=list(map(str, entry["bbox"])))
    assert read(document).fingerprint() == clean


def test_a_category_that_lists_the_same_joints_in_another_order_joins_the_data_set(document, read):
    clean, entry = read(document), document["annotations"][1]
    document["categories"].append({"id": 2, "name": "child", "keypoints": list(COCO.joints[::-1])})
    entry.update(category_id=2, keypoints=np.reshape(entry["keypoints"], (17, 3))[::-1].ravel().tolist())
    dataset = read(document)
    assert dataset.category_ids == (1, 2) and dataset.labels.categories.tolist() == [0, 1, 0, 0, 0, 0]
    np.testing.assert_array_equal(dataset.labels.keypoints, clean.labels.keypoints)


def test_categories_with_different_joints_need_a_choice_once_both_are_drawn(document, read, tmp_path):
    document["categories"].append({"id": 9, "name": "Pliers", "keypoints": ["tip", "handle"]})
    assert read(document).skeleton == COCO
    document["annotations"][0].update(category_id=9, keypoints=[1, 2, 2, 30, 40, 2])
    with pytest.raises(UserError, match=r"different joints \(person, Pliers\). Pick one with --category"):
        read(document)
    for wanted in ("pliers", "9"):
        dataset = open_for_evaluation(Source(tmp_path / "labels.json", category=wanted))
        assert (dataset.skeleton.joints, dataset.category_ids, len(dataset.labels)) == (("tip", "handle"), (9,), 1)
    with pytest.raises(UserError, match="Did you mean 'Pliers'"):
        open_for_evaluation(Source(tmp_path / "labels.json", category="plier"))


def test_input_past_the_limits_is_refused_unread(document, read, tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2 * 10**9 + 1)
    with pytest.raises(UserError, match="over the limit of 2,000 MB"):
        open_for_evaluation(Source(tmp_path / "huge.json"))
    document["categories"][0]["keypoints"] = list(range(1001))
    with pytest.raises(UserError, match="needs 1 to 1000"):
        read(document)
    document["categories"][0]["keypoints"].pop()
    with pytest.raises(UserError, match="over the limit of 100,000,000 points"):
        read(document | {"annotations": [{}] * 100_001})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": [1, 2, 2]}, "51 finite numbers, but has 3"),
        ({"keypoints": [1, 2, 5] * 17}, "flag of 0"),
        ({"keypoints": [None, 2, 2] * 17}, "no finite position"),
        ({"bbox": [1, 2, "wide", 4]}, "'bbox': value 3 must be"),
        ({"bbox": [1, 2, 1e300, 4]}, "not within any picture"),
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
        check_subjects(open_for_evaluation(Source(copy)))


@pytest.mark.parametrize("labelled_size", [(40, 20), (20, 40)])
def test_the_labelled_size_decides_on_exif_rotation(document, tmp_path, labelled_size):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "1.jpg", exif=exif)
    document["images"] = [{"id": 1, "file_name": "1.jpg", "width": labelled_size[0], "height": labelled_size[1]}]
    document["annotations"] = [document["annotations"][0] | {"bbox": [1, 1, 9, 9]}]
    dataset = check_subjects(open_for_evaluation(Source(save_json(tmp_path / "labels.json", document))))
    assert read_picture(dataset.pictures[0]).shape[1::-1] == labelled_size
    assert f"EXIF rotation, which is {'ignored' if labelled_size == (40, 20) else 'applied'}" in dataset.notes[0]


def test_generated_splits_share_no_figure(figures):
    training, validation = read_for_training(Source(figures))
    assert len(np.unique(np.concatenate([training.labels.keypoints, validation.labels.keypoints]), axis=0)) == 18


def test_no_colour_gives_a_generated_joint_away():
    at_joints = []
    for seed in range(100):
        pixels, (annotation,) = draw_figure(np.random.default_rng(seed))
        x, y, _ = np.round(annotation["keypoints"]).astype(int).reshape(17, 3).T
        at_joints.append(pixels[y, x])
    assert np.std(at_joints, axis=0).min() > 50
