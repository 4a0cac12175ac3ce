import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from kbof_jax.cli.main import main
from kbof_jax.core.errors import UserError
from kbof_jax.datasets.figures import write_figures
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation, open_for_training, read_for_training
from kbof_jax.media.images import read_picture
from tests.helpers import STORED, assert_same_records, read_labels, save_json, write_yolo


def prepare(data, out):
    assert main(["prepare", str(data), "--out", str(out)]) == 0
    return out


def checked(data):
    return open_for_training(read_for_training(Source(data)), seed=3)


@pytest.fixture(scope="module")
def forms(figures, tmp_path_factory):
    """One data set as COCO, as YOLO, and prepared from each. YOLO has no areas, so none has."""
    folder = tmp_path_factory.mktemp("forms")
    coco = shutil.copytree(figures, folder / "coco")
    for split in ("train", "val"):
        labels = read_labels(coco, split)
        labels["annotations"] = [entry | {"area": 0} for entry in labels["annotations"]]
        save_json(coco / f"annotations/person_keypoints_{split}.json", labels)
    yolo = write_yolo(coco, folder / "yolo")
    return coco, yolo, prepare(coco, folder / "from_coco"), prepare(yolo, folder / "from_yolo")


def test_every_form_gives_the_same_records_and_pixels(forms):
    first, *others = map(checked, forms)
    for other in others:
        for a, b in zip(first, other, strict=True):
            assert_same_records(a, b)
            np.testing.assert_array_equal(*([read_picture(own) for own in split.pictures] for split in (a, b)))
    assert others[1][0].fingerprint() == first[0].fingerprint()


def test_every_form_gives_the_same_scores(forms, evaluate):
    first, *others = (evaluate("--model", STORED / "run_v1", "--data", data) | {"protocol": None} for data in forms)
    assert first["AP"] > 0 and others == [first] * 3


def test_tfds_loads_the_shards(forms):
    import tensorflow_datasets as tfds

    builder, labels = tfds.builder_from_directory(forms[2]), read_labels(forms[0])
    source = builder.as_data_source("validation")
    assert len(source) == 6 and builder.info.metadata["skeleton"]["joints"] == labels["categories"][0]["keypoints"]
    example, triples = source[4], np.reshape(labels["annotations"][4]["keypoints"], (17, 3))
    assert example["file_name"] == b"5.jpg"
    np.testing.assert_allclose(example["subjects"]["keypoints"][0], triples[:, :2], atol=1e-4)
    np.testing.assert_allclose(example["image"], Image.open(forms[0] / "val/5.jpg"), atol=1)


def test_turned_and_odd_pictures_and_a_held_out_split_survive_in_several_shards(figures, tmp_path, monkeypatch):
    monkeypatch.setattr("kbof_jax.pipeline.tfds_builder._SHARD_PIXELS", 60_000)
    yolo = write_yolo(figures, tmp_path / "yolo", splits=["train"])
    exif, pictures = Image.Exif(), yolo / "images/train"
    exif[274] = 6
    Image.open(pictures / "1.jpg").save(pictures / "1.jpg", exif=exif)
    Image.open(io.BytesIO((pictures / "2.jpg").read_bytes())).save(pictures / "2.jpg", "WEBP")
    (yolo / "labels/train/3.txt").unlink()
    (tmp_path / "empty").mkdir()
    for a, b in zip(checked(yolo), checked(prepare(yolo, tmp_path / "empty")), strict=True):
        assert_same_records(a, b)
        np.testing.assert_array_equal(*([read_picture(own) for own in split.pictures] for split in (a, b)))
    assert len(list((tmp_path / "empty").glob("*.array_record*"))) > 2
    assert str(tmp_path) not in "".join(file.read_text() for file in (tmp_path / "empty").glob("*.json"))


def test_a_missing_picture_without_a_subject_is_left_out(figures, tmp_path):
    copy, labels = shutil.copytree(figures, tmp_path / "copy"), read_labels(figures, "train")
    labels["images"].append({"id": 99, "file_name": "landscape.jpg"})
    save_json(copy / "annotations/person_keypoints_train.json", labels)
    assert_same_records(checked(prepare(copy, tmp_path / "shards"))[0], checked(figures)[0])


def test_the_stored_folder_of_format_1_opens(tmp_path):
    write_figures(tmp_path, training=3, validation=2, seed=5)
    for stored, fresh in zip(checked(STORED / "prepared_v1"), checked(tmp_path), strict=True):
        np.testing.assert_allclose(stored.labels.keypoints, fresh.labels.keypoints)
        assert np.abs(read_picture(stored.pictures[1]).astype(int) - read_picture(fresh.pictures[1])).mean() < 2


def test_a_newer_or_damaged_folder_is_refused(tmp_path):
    copy = shutil.copytree(STORED / "prepared_v1", tmp_path / "copy")
    shard = next(copy.glob("*validation.array_record*"))
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(UserError, match="is damaged"):
        read_picture(open_for_evaluation(Source(copy)).pictures[0])
    (copy / "validation.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"validation\.safetensors is damaged"):
        open_for_evaluation(Source(copy))
    shard.write_bytes(b"")
    with pytest.raises(UserError, match="missing or cut short"):
        open_for_evaluation(Source(copy))
    save_json(copy / "prepared.json", json.loads((copy / "prepared.json").read_text()) | {"format_version": 2})
    with pytest.raises(UserError, match=r"prepared format 2.*Upgrade"):
        open_for_evaluation(Source(copy))
