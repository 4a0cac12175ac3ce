import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kbof_jax
from kbof_jax.cli.main import main
from kbof_jax.weights.model_file import load_model, save_model
from tests.helpers import ASTRONAUT, STORED, save_json

MODEL = str(STORED / "run_v1")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in/a.jpg", "in/deeper/a.jpg", "in/000000000885.jpg", "in/.hidden/b.jpg", "in/._a.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ASTRONAUT, name)
    Path("in/notes.txt").write_text("no photo")


def predict(*words):
    return main(["predict", "--model", MODEL, *map(str, words)])


def written(folder="out"):
    with Path(folder, "poses.csv").open(newline="", encoding="utf-8") as file:
        return json.loads(Path(folder, "poses.json").read_text()), list(csv.DictReader(file))


def test_the_files_hold_what_python_gives():
    assert predict("in", "--out", "out") == 0
    (records, rows), poses = written(), kbof_jax.load(MODEL).predict(ASTRONAUT)
    assert [record["source"] for record in records] == ["in/000000000885.jpg", "in/a.jpg", "in/deeper/a.jpg"]
    assert {record["drawing"] for record in records} == {path.name for path in Path("out").glob("*.jpg")}
    assert len({record["drawing"] for record in records}) == 3
    for record, row in zip(records, rows, strict=True):
        (person,) = record["people"]
        assert (record["width"], record["height"], person["bbox"]) == (512, 512, [0, 0, 512, 512])
        np.testing.assert_allclose(np.array(person["keypoints"])[:, :2], poses.keypoints[0], atol=0.006)
        np.testing.assert_allclose(person["limb_scores"], poses.limb_scores[0], atol=1e-4)
        assert [float(row[f"left_eye_{part}"]) for part in ("x", "y", "score")] == person["keypoints"][1]


def test_unreadable_files_are_named_and_the_rest_written(capsys):
    Path("in/cut.jpg").write_bytes(ASTRONAUT.read_bytes()[:30_000])
    Path("in/0.png").touch()
    Path("in/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert predict("in", "gone.jpg", "--out", "out") == 2
    message = capsys.readouterr().err
    assert all(name in message for name in ("cut.jpg", "0.png", "HEIC format", "gone.jpg", "4 of 7"))
    assert len(written()[0]) == 3
    assert predict("gone.jpg", "--out", "out") == 2 and len(written()[0]) == 3


def test_nothing_is_overwritten_in_the_inputs_own_folder():
    shutil.copy(ASTRONAUT, "in/a_poses.jpg")
    before = {path: path.read_bytes() for path in Path("in").rglob("*.*") if path.is_file()}
    assert predict("in", "--out", "in") == 0
    first, names = written("in"), set(Path("in").iterdir())
    assert predict("in", "--out", "in") == 0
    assert written("in") == first and len(first[0]) == 4 and set(Path("in").iterdir()) == names
    assert all(path.read_bytes() == content for path, content in before.items())


def test_earlier_results_and_other_peoples_files_are_kept(capsys):
    assert predict("in/a.jpg") == 0 and predict("in/deeper", "--no-drawings") == 0
    assert [written(f"runs/{name}")[0][0]["source"] for name in ("predict", "predict-2")] == [
        "in/a.jpg",
        "in/deeper/a.jpg",
    ]
    assert not list(Path("runs/predict-2").glob("*.jpg"))
    Path("poses.csv").write_text("my own table")
    assert predict("in", "--out", ".") == 2 and "poses.csv was not written by" in capsys.readouterr().err


def test_a_run_that_decodes_nothing_keeps_the_earlier_tables(capsys):
    Image.open("in/a.jpg").save("a.tga")  # whole by Pillow's check, but not a format of OpenCV's
    assert predict("in/a.jpg", "--out", "out") == 0 and predict("a.tga", "--out", "out") == 2
    assert "a.tga is in a format that cannot be read" in capsys.readouterr().err
    assert [record["source"] for record in written()[0]] == ["in/a.jpg"]


def test_boxes_from_a_file_and_a_record_where_there_are_none():
    entries = [
        {"image_id": 885, "bbox": [1, 2, 30, 40], "score": 0.5, "category_id": 1},
        {"image_id": 885, "bbox": [1, 2, 50, 40], "score": 0.5, "category_id": 18},
        {"image_id": 7, "bbox": [1, 2, 30, 40], "score": 0.5, "category_id": 1},
        {"file_name": "deeper\\a.jpg", "bbox": [5, 6, 70, 80], "score": 1, "category_id": 1},
    ]
    Path("boxes.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    assert predict("in", "--boxes", "boxes.json", "--out", "out") == 0
    records, rows = written()
    assert [[person["bbox"] for person in record["people"]] for record in records] == [
        [[1, 2, 30, 40]],
        [],
        [[5, 6, 70, 80]],
    ]
    assert len(rows) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file_name": "a.jpg"}, "fits several photos"),
        ({"image_id": 7}, "No entry"),
        ({"image_id": 885, "score": 90}, "score in 0..1"),
        ({"image_id": 885, "bbox": [1, 2]}, "'bbox' must be"),
    ],
)
def test_boxes_that_cannot_be_placed_are_refused(capsys, change, message):
    save_json(Path("boxes.json"), [{"bbox": [1, 2, 3, 4], "score": 1} | change])
    assert predict("in", "--boxes", "boxes.json") == 2 and message in capsys.readouterr().err


def test_names_stay_text_in_a_spreadsheet():
    name, model = '=1+1,"<script>é.jpg', load_model(MODEL)
    shutil.copy(ASTRONAUT, name)
    skeleton = replace(model.info.skeleton, joints=("=SUM(A1)", *model.info.skeleton.joints[1:]))
    save_model(Path("odd.safetensors"), replace(model, info=replace(model.info, skeleton=skeleton)))
    assert predict(name, "--model", "odd.safetensors", "--out", "out") == 0
    (record,), (row,) = written()
    assert record["source"] == name and row["source"] == f"'{name}" and "'=SUM(A1)_x" in row


def test_ctrl_c_keeps_the_photos_done(monkeypatch):
    import signal

    from kbof_jax.cli import predict_photos as command

    drawn = []

    def draw(path, _):
        drawn.append(path.name)
        if path.name == "a_poses.jpg":
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(command, "write_drawing", draw)
    assert predict(*["in/a.jpg"] * 50, "--out", "out") == 128 + signal.SIGINT
    records, rows = written()
    assert 0 < len(records) == len(rows) < 50 and {record["drawing"] for record in records} == set(drawn)


def test_the_defaults_find_a_person_without_tensorflow_pytorch_telemetry_or_later_jax(dinov2_weights, detr_weights):
    program = "import sys; from kbof_jax.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-X", "importtime", "-c", program, "predict", "in/a.jpg"]
    for unwanted in ({"tensorflow", "torch", "openvino_telemetry"}, {"jax", "flax", "onnx"}):
        done = subprocess.run(command, capture_output=True, text=True)
        imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
        assert done.returncode == 0 and "numpy" in imported and not imported & unwanted
    assert len(written("runs/predict")[0][0]["people"]) == 1
