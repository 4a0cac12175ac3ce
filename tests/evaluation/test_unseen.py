import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from kbof_jax.cli.main import main
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.media.marks import join_marks
from kbof_jax.weights.model_file import load_model, save_model
from tests.helpers import STORED, read_labels, save_json


def evaluate(out, *words):
    assert main([str(word) for word in ("eval", "--out", out, *words)]) == 0
    return json.loads((out / "metrics.json").read_text()), json.loads((out / "predictions.json").read_text())


def model_trained_on(pictures, path):
    model = load_model(STORED / "run_v1")
    marks = join_marks(picture.mark for picture in pictures)
    save_model(path, replace(model, info=replace(model.info, training_pictures=marks)))
    return path


@pytest.mark.parametrize("own_boxes", [False, True])
def test_trained_pictures_are_left_out_also_when_renamed_or_saved_again(figures, tmp_path, capsys, own_boxes):
    data = shutil.copytree(figures, tmp_path / "data")
    pictures, labels = check_subjects(open_for_evaluation(Source(data))).pictures, read_labels(data)
    model = model_trained_on(pictures[:4], tmp_path / "model.safetensors")
    Image.open(pictures[1].path).save(pictures[1].path, quality=60)
    pictures[2].path.rename(pictures[2].path.with_name("renamed.jpg"))
    labels["images"][2]["file_name"] = "renamed.jpg"
    shutil.copy(pictures[5].path, pictures[3].path)  # a new picture under a known name
    save_json(data / "annotations/person_keypoints_val.json", labels)
    boxes = save_json(tmp_path / "boxes.json", [entry | {"score": 1} for entry in labels["annotations"]])

    words = ["--model", model, "--data", data, "--boxes", boxes if own_boxes else "labels"]
    metrics, predictions = evaluate(tmp_path / "out", *words)
    assert "Left out 3 of 6 pictures" in capsys.readouterr().err
    assert (metrics["protocol"]["left_out_as_trained_on"], metrics["protocol"]["images"]) == (3, 3)
    assert predictions == evaluate(tmp_path / "all", *words, "--keep-trained-on")[1][3:]


def test_a_check_of_fit_says_what_it_is(figures, tmp_path, capsys):
    model = model_trained_on(check_subjects(open_for_evaluation(Source(figures))).pictures, tmp_path / "m.safetensors")
    assert evaluate(tmp_path, "--model", model, "--data", figures)[0]["protocol"]["images"] == 6
    assert "its fit, not its accuracy" in capsys.readouterr().err


def first_pictures(coco_small, split, count, path):
    labels = read_labels(coco_small, split)
    ids = {image["id"] for image in labels["images"][:count]}
    annotations = [entry for entry in labels["annotations"] if entry["image_id"] in ids]
    file = save_json(path, labels | {"images": labels["images"][:count], "annotations": annotations})
    return ["--model", "starter", "--data", str(file), "--images", str(coco_small / split)]


def test_starter_is_never_scored_on_its_training_pictures(coco_small, dinov2_weights, tmp_path, capsys):
    assert main(["eval", *first_pictures(coco_small, "train2017", 30, tmp_path / "labels.json")]) == 2
    assert "starter was trained on all 30 pictures" in capsys.readouterr().err


def test_starter_scores_well_on_unseen_photos(coco_small, dinov2_weights, detr_weights, tmp_path):
    words = first_pictures(coco_small, "val2017", 20, tmp_path / "labels.json")
    for boxes, decoder in (("labels", "fields"), ("detect", "highest")):
        metrics, _ = evaluate(tmp_path / boxes, *words, "--boxes", boxes, "--decoder", decoder)
        assert metrics["AP"] > 0.5 and metrics["protocol"]["left_out_as_trained_on"] == 0
