import shutil

import numpy as np
import pytest
from PIL import Image

from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.media.images import read_picture
from tests.helpers import assert_same_records, write_yolo


def read(folder, **more):
    return check_subjects(open_for_evaluation(Source(folder, **more)))


@pytest.fixture
def yolo(figures, tmp_path):
    return lambda **description: write_yolo(figures, tmp_path / "yolo", **description)


@pytest.fixture
def one_picture(tmp_path):
    """A 200x100 picture with these lines as its labels."""

    def write(text, shape="[2, 3]", more="", **saving):
        Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", **saving)
        (tmp_path / "a.txt").write_text(text)
        (tmp_path / "data.yaml").write_text(f"val: .\nkpt_shape: {shape}\n{more}")
        return tmp_path

    return write


def test_shares_become_pixels(one_picture):
    labels = read(one_picture("0 0.5 0.4 0.2 0.6 0.45 0.2 1 7 7 0\n0 0.1 0.1 0.1 0.1\n")).labels
    np.testing.assert_allclose(labels.boxes, [[80, 10, 40, 60], [10, 5, 20, 10]])
    np.testing.assert_allclose(labels.keypoints[0], [[90, 20], [0, 0]])
    assert labels.flags.tolist() == [[1, 0], [0, 0]] and labels.areas[0] == pytest.approx(0.53 * 40 * 60)


def test_without_flags_a_joint_at_the_origin_or_below_is_unlabelled(one_picture):
    labels = read(one_picture("0 0.5 0.5 0.5 0.5 0.4 0.4 0 0 -1 -1", "[3, 2]")).labels
    assert labels.flags.tolist() == [[2, 0, 0]]


@pytest.mark.parametrize(("orientation", "size"), [(6, (100, 200)), (3, (200, 100))])
def test_exif_rotation_is_applied_and_counted(one_picture, orientation, size):
    exif = Image.Exif()
    exif[274] = orientation
    dataset = read(one_picture("0 0.5 0.5 0.5 0.5 0.25 0.5 2 0.5 0.5 2", exif=exif))
    assert dataset.pictures[0].apply_exif and read_picture(dataset.pictures[0]).shape[1::-1] == size
    assert dataset.labels.keypoints[0, 0].tolist() == [size[0] / 4, size[1] / 2]
    assert any("1 pictures have an EXIF rotation, which is applied" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.5 0.5 0.4 0.4 0.5 0.5", "has 9 values.*needs 11"),
        ("0,0.5,0.5,0.5,0.5,0.4,0.4,2,0.5,0.5,2", "with spaces between"),
        ("0 0,5 0,5 0,5 0,5 0,4 0,4 2 0,5 0,5 2", "value 2 must be a finite number, but has '0,5'"),
        ("0 100 50 20 20 100 50 2 105 55 2", "in pixels"),
        ("0.5 0.5 0.5 0.5 0.5 0.4 0.4 2 0.5 0.5 2", "must start with its class"),
        ("0 0.5 0.5 0.5 0.5 0.4 0.4 0.93 0.5 0.5 2", "flag of 0"),
        ("0 nan 0.5 0.5 0.5 0.4 0.4 2 0.5 0.5 2", "its box"),
    ],
)
def test_a_faulty_line_is_named(one_picture, line, message):
    with pytest.raises(UserError, match=f"a.txt, line 2.*{message}"):
        read(one_picture(f"\n{line}\n"))


def test_classes_with_different_joints_need_a_choice(one_picture):
    names = "names: [cat, dog]\nkpt_names: {0: [nose, tail], 1: [no, 010]}"
    folder = one_picture("0 .5 .5 .5 .5 .4 .4 2 .5 .5 2\n1 .5 .5 .5 .5 .3 .3 2 .5 .5 2 17\n", more=names)
    with pytest.raises(UserError, match="--category"):
        read(folder)
    dataset = read(folder, category="dog")
    assert (dataset.skeleton.joints, dataset.category_ids) == (("no", "010"), (2,))
    assert dataset.labels.keypoints[:, 0].tolist() == [[60, 30]]


@pytest.mark.parametrize(
    "description",
    [
        {"val": "../val/../images/val"},
        {"path": "/content/datasets/figures"},
        {"val": "C:\\data\\Images\\val"},
        {"val": ["images/val"], "test": "../test/images", "val_ratio": 0.2},
        {"val": None, "Validation": "Validation.txt"},
    ],
)
def test_paths_as_tools_write_them(figures, yolo, description):
    folder = yolo(**description)
    (folder / "Validation.txt").write_text("".join(f"data/images/val/{n}.jpg\n" for n in (6, 5, 4, 3, 2, 1)))
    assert_same_records(read(folder), read(figures), areas=False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_as_clean_ones(yolo, encoding):
    folder = yolo()
    clean = read(folder)
    for file in [folder / "data.yaml", *folder.glob("labels/val/*.txt")]:
        text = file.read_text()
        file.write_text(
            f"\n{text.replace(' ', chr(9)) if file.suffix == '.txt' else text}\n\n", encoding, newline="\r\n"
        )
    (folder / "images/val/1.jpg").rename(folder / "images/val/1.JPG")
    assert_same_records(read(folder), clean)


def test_pictures_and_labels_that_lack_each_other_are_counted(yolo):
    folder = yolo()
    (folder / "images/val/1.jpg").unlink(), (folder / "labels/val/2.txt").unlink()
    notes = " ".join(read(folder).notes)
    assert "1 of 5 pictures have no label file" in notes and "1 label files have no picture" in notes
    shutil.copy(folder / "images/val/3.jpg", folder / "images/val/3.png")
    with pytest.raises(UserError, match="share the labels"):
        read(folder)


SWAP_LAST = [*range(15), 16, 15]


@pytest.mark.parametrize(
    ("description", "mirror", "is_coco"),
    [
        ({"kpt_names": None}, None, False),
        ({"kpt_names": None, "flip_idx": list(range(17))}, None, False),
        ({"kpt_names": None, "flip_idx": [1, 2, 0, *range(3, 17)]}, None, False),
        ({"kpt_names": None, "flip_idx": SWAP_LAST}, tuple(SWAP_LAST), False),
        ({"kpt_names": None, "flip_idx": list(COCO.mirror_joints), "names": ["ape"]}, COCO.mirror_joints, False),
        ({"kpt_names": None, "flip_idx": list(COCO.mirror_joints)}, COCO.mirror_joints, True),
        ({"flip_idx": list(range(17))}, COCO.mirror_joints, True),
        ({"flip_idx": SWAP_LAST}, None, True),
    ],
)
def test_flip_idx_is_used_only_where_it_is_sure(yolo, description, mirror, is_coco):
    skeleton = read(yolo(**description)).skeleton
    assert skeleton.mirror_joints == mirror and (skeleton.sigmas == COCO.sigmas) == is_coco


def test_detection_labels_are_named_as_such(yolo):
    with pytest.raises(UserError, match="no YAML file with a kpt_shape"):
        read(yolo(kpt_shape=None))


def test_a_missing_split_folder_is_not_taken_for_all_pictures(yolo):
    with pytest.raises(UserError, match="names val/images, which is no folder"):
        read(yolo(val="val/images"))


@pytest.mark.parametrize("below", ["", "val"])
def test_the_pictures_may_lie_elsewhere(figures, yolo, tmp_path, below):
    folder = yolo()
    (folder / "images").rename(tmp_path / "photos")
    shutil.copytree(figures / "train", folder / "images/val")  # --images wins over these
    assert_same_records(read(folder, images=tmp_path / "photos" / below), read(figures), areas=False)


def test_a_copy_reads_its_own_labels_and_says_where_it_looks_for_them(yolo, tmp_path):
    copy = shutil.copytree(yolo(path=str(tmp_path / "yolo")), tmp_path / "copy")
    (copy / "labels").rename(copy / "annotations")
    with pytest.raises(UserError, match=r"belongs at .*copy/labels/val/1\.txt"):
        read(copy)


def test_classes_that_list_one_skeleton_in_two_orders_are_aligned_and_unlisted_ones_named(one_picture):
    names, line = "names: [cat, dog]\nkpt_names: {0: [nose, tail], 1: [tail, nose]}", " .5 .5 .5 .5 .4 .4 2 .5 .5 2\n"
    assert read(one_picture(f"0{line}1{line}", more=names)).labels.keypoints[:, 0, 0].tolist() == [80, 100]
    with pytest.raises(UserError, match="line 2 has a class that 'names'"):
        read(one_picture(f"0{line}7{line}", more=names))
