import json

import numpy as np
import pytest
from PIL import Image

from kbof_jax.cli.main import main
from kbof_jax.datasets.photo_boxes import read_photo_boxes
from kbof_jax.training.fitting import fit_input_size, fit_steps
from kbof_jax.weights.model_file import load_model
from tests.helpers import STORED, read_labels, save_json, small_flags, write_yolo


@pytest.fixture
def check(tmp_path, capsys):
    """The exit status, and everything printed as one line."""

    def run(*words):
        status = main(["check", *map(str, words), "--out", str(tmp_path / "out")])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.fixture
def changed(figures, tmp_path):
    """The arguments for the training labels, after a change to each annotation's keypoints and box."""

    def write(change):
        labels = read_labels(figures, "train")
        for entry in labels["annotations"]:
            points, box = np.reshape(entry["keypoints"], (17, 3)).astype(float), np.array(entry["bbox"], float)
            entry.update(change(points, box) or {})
            entry.update(keypoints=points.ravel().tolist(), bbox=box.tolist())
        return save_json(tmp_path / "labels.json", labels), "--images", figures / "train"

    return write


def test_it_reports_and_draws(figures, check, tmp_path):
    status, printed = check(figures)
    assert status == 0
    for part in ("12 subjects in 12 pictures", "left_eye/right_eye", "AP 1.000 against themselves", "very little data"):
        assert part in printed
    report = json.loads((tmp_path / "out/check.json").read_text())
    assert (report["validation"]["subjects"], len(report["skeleton"]["limbs"])) == (6, 19)
    for name in ("labels.png", "skeleton.png", "crops.png"):
        pixels = np.array(Image.open(tmp_path / "out" / name))
        assert (np.abs(pixels - np.array([255, 150, 30])).max(axis=-1) < 10).any(), f"{name} has no left limb"


def test_an_edited_skeleton_file_is_used_and_kept(figures, check, tmp_path):
    (file := tmp_path / "out/skeleton.yaml").parent.mkdir()
    file.write_text("flip_pairs: never # mine")
    status, printed = check(figures, "--skeleton", file)
    assert status == 0 and "never mirrored" in printed and file.read_text().endswith("# mine")


def scaled(factor, box_too):
    def change(points, box):
        points[:, :2] *= factor
        box *= factor if box_too else 1

    return change


def as_corners(points, box):
    box[2:] += box[:2]


def as_centre(points, box):
    box[:2] += 0.9 * box[2:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (scaled(1 / 200, True), "not in shares of the picture"),
        (scaled(1 / 200, False), "within the first pixel"),
        (scaled(3, False), "outside their picture"),
        (as_corners, "two corners"),
        (as_centre, "outside their box"),
    ],
)
def test_labels_that_would_train_to_nothing_stop_check_and_train(changed, check, tmp_path, capsys, change, message):
    words = changed(change)
    status, printed = check(*words)
    assert status == 2 and message in printed
    assert main(["train", "--workdir", str(tmp_path / "run"), "--data", *map(str, words)]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda points, _: points[0].fill(0), "none is learned: nose"),
        (lambda points, _: points[0, :2].fill(0), "lie at exactly 0, 0"),
        (lambda points, _: points[0, :2].fill(-30), "lie outside their picture"),
        (lambda *_: {"area": 0.2}, "Read PCK"),
    ],
)
def test_lesser_faults_are_said(changed, check, change, message):
    status, printed = check(*changed(change))
    assert status == 0 and message in printed


def test_eval_scores_such_labels_and_says_what_is_wrong(changed, evaluate):
    metrics = evaluate("--model", STORED / "run_v1", "--data", *changed(scaled(3, False)))
    assert metrics["AP"] == 0 and "most joints lie outside their picture" in metrics["protocol"]["notes"][-1]


@pytest.mark.parametrize("seed", range(4))
def test_the_held_out_pictures_have_usable_subjects(changed, check, seed):
    rows = iter(range(12))
    words = changed(lambda _, box: box[:2].fill(900) if next(rows) < 5 else None)
    status, printed = check(*words, f"--config.seed={seed}")
    assert status == 0 and "Validation 2 subjects" in printed and printed.count("5 annotations get no crop") == 1


def test_labels_that_cannot_score_1_are_said(figures, check, tmp_path):
    labels = read_labels(figures)
    labels["annotations"] = [labels["annotations"][0]] * 25
    status, printed = check(save_json(tmp_path / "one.json", labels), "--images", figures / "val")
    assert status == 0
    for part in ("only AP 0.802 against themselves", "24 annotations repeat another", "serves for validation too"):
        assert part in printed


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("coco-annotator-pliers", 2, "290 missing"),
        ("cvat-empty-export", 2, "it has no annotations"),
        ("crowdpose", 0, "joints that do not exist"),
        ("fly", 0, "eyeL/eyeR"),
        ("ochuman", 0, "left_eye/right_eye"),
        ("salmon-yolo", 0, "one unbroken stretch"),
    ],
)
def test_real_exports(shared, check, name, status, message):
    found, printed = check(shared(f"other-skeletons/{name}"))
    assert found == status and message in printed


def test_odd_annotations_train_and_the_derived_skeleton_reaches_the_model_and_its_drawings(figures, tmp_path, capsys):
    labels = read_labels(figures, "train")
    labels["categories"][0].update(keypoints=[f"p{n}" for n in range(17)], skeleton=[])
    no_box, one_joint, outside = labels["annotations"][:3]
    no_box["bbox"], one_joint["keypoints"][3:], outside["keypoints"][0] = [5, 5, 0, 0], [0] * 48, -400
    data, run = save_json(tmp_path / "labels.json", labels), tmp_path / "run"
    (tmp_path / "skeleton.yaml").write_text("flip_pairs: [[p1, p2]]")
    words = ["train", *small_flags(), "--data", data, "--images", figures / "train", "--workdir", run, "--steps", 9]
    assert main(list(map(str, words))) == 0
    assert not any(json.loads(line)["skipped"] for line in (run / "metrics.jsonl").read_text().splitlines())
    skeleton = load_model(run).info.skeleton
    assert (len(skeleton.limbs), skeleton.flip_pairs) == (16, [(1, 2)]) and "Limbs were" in capsys.readouterr().err

    assert (
        main(
            list(
                map(str, ["predict", figures / "train/5.jpg", "--model", run, "--boxes", data, "--out", tmp_path / "p"])
            )
        )
        == 0
    )
    (record,) = json.loads((tmp_path / "p/poses.json").read_text())
    assert record["people"][0]["bbox"] == pytest.approx(labels["annotations"][4]["bbox"], abs=0.01)


def test_the_crop_and_the_length_fit_the_data():
    shapes = [
        fit_input_size(np.array([[0, 0, w, h]], float), 28) for w, h in ((100, 180), (90, 90), (330, 100), (9e3, 1))
    ]
    assert shapes == [(252, 196), (224, 224), (168, 308), (168, 308)]
    assert [fit_steps(*case) for case in ((100, 8), (400, 8), (400, 256), (150_000, 10))] == [750, 1500, 375, 45_000]


def test_boxes_come_from_a_data_sets_folder_or_from_plain_rectangles(figures, tmp_path):
    labels, yolo = read_labels(figures), write_yolo(figures, tmp_path / "yolo")
    labels["categories"].append({"id": 2, "name": "rectangle"})
    labels["annotations"] = [{"image_id": 3, "category_id": 2, "bbox": labels["annotations"][2]["bbox"]}]
    photos = [yolo / "images/val/3.jpg", tmp_path / "other.jpg"]
    for boxes in (yolo, save_json(tmp_path / "rectangles.json", labels)):
        own, none = read_photo_boxes(boxes, photos)
        np.testing.assert_allclose(own, [[*labels["annotations"][0]["bbox"], 1]], atol=1e-4)
        assert not len(none)
