import json
import shutil

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from kbof_jax.cli.main import main
from kbof_jax.core.crop import box_windows
from kbof_jax.core.errors import UserError
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from tests.helpers import STORED, read_labels, save_json, small_flags

FROM_COCO = [16, 14, 12, 11, 13, 15, 11, 5, 0, 1, 10, 8, 6, 5, 7, 9]


@pytest.fixture
def mpii(figures, tmp_path):
    """Figures in MPII's layout, out of their pictures' order, each with a head size of 30 and no right ankle."""
    folder = tmp_path / "mpii"
    (folder / "annot").mkdir(parents=True), (folder / "images").mkdir()
    for split, name in (("train", "train"), ("val", "valid")):
        entries = []
        for entry in read_labels(figures, split)["annotations"][::-1]:
            image = f"{split}{entry['image_id']}.jpg"
            shutil.copy(figures / split / f"{entry['image_id']}.jpg", folder / "images" / image)
            joints = np.reshape(entry["keypoints"], (17, 3))[FROM_COCO, :2] + 1
            joints[0] = -1
            facts = {"image": image, "center": joints[1:].mean(axis=0).tolist(), "scale": 0.6}
            entries.append(facts | {"joints": joints.tolist(), "joints_vis": [0] + [1] * 15})
        save_json(folder / "annot" / f"{name}.json", entries)
    truth = {
        "pos_gt_src": np.array([entry["joints"] for entry in entries]).transpose(1, 2, 0),
        "jnt_missing": np.tile([[1]] + [[0]] * 15, 6),
        "jnt_visible": np.tile([[0]] * 2 + [[1]] * 14, 6),
        "headboxes_src": np.tile(np.array([[10, 20], [40, 60]])[..., None], 6),
    }
    savemat(folder / "annot/gt_valid.mat", truth)
    return folder


def entries_of(folder):
    return json.loads((folder / "annot/valid.json").read_text())


def test_the_published_hourglass_scores_exactly_its_figures(shared, evaluate):
    folder = shared("reference/mpii")
    metrics = evaluate("--data", folder, "--predictions", folder / "hourglass_2stack_preds.mat")
    assert (round(metrics["PCKh"], 3), round(metrics["PCKh@0.1"], 3)) == (87.299, 23.914)
    parts = [round(value, 2) for value in metrics["PCKh_per_part"].values()]
    assert parts == [95.80, 94.57, 88.12, 83.31, 86.24, 80.88, 77.44]


def test_the_matlab_file_is_the_truth(shared, evaluate, tmp_path):
    folder = shared("mpii-small")
    savemat(tmp_path / "own.mat", {"preds": [entry["joints"] for entry in entries_of(folder)]})
    assert round(evaluate("--data", folder, "--predictions", tmp_path / "own.mat")["PCKh"], 2) == 99.94


def test_the_crop_is_lowered_then_padded_and_never_clipped(mpii):
    subjects, entry = check_subjects(open_for_evaluation(Source(mpii))).subjects, entries_of(mpii)[0]
    x, y = entry["center"]
    expected = [[200 * 0.6 * 1.25, 0, x - 1], [0, 200 * 0.6 * 1.25, y + 15 * 0.6 - 1]]
    np.testing.assert_allclose(box_windows(subjects.boxes, (256, 256))[0], expected)
    np.testing.assert_allclose(subjects.keypoints[0, 1:], np.array(entry["joints"][1:]) - 1)


def test_pckh_counts_half_a_head_and_leaves_out_pelvis_and_thorax(mpii, evaluate, tmp_path):
    points = np.array([entry["joints"] for entry in entries_of(mpii)])
    points[:, :, 0] += [99, 15.1, 14.9, 3.1, 2.9, 0, 99, 99, 0, 0, 0, 0, 0, 0, 0, 0]
    savemat(tmp_path / "given.mat", {"preds": points})
    metrics = evaluate("--data", mpii, "--predictions", tmp_path / "given.mat")
    assert (metrics["PCKh"], metrics["PCKh@0.1"]) == pytest.approx((100 * 12 / 13, 100 * 10 / 13))
    assert (metrics["PCKh_hidden"], metrics["PCKh_visible"], metrics["PCKh_per_part"]["knee"]) == (0, 100, 50)
    np.testing.assert_allclose(loadmat(tmp_path / "out/predictions.mat")["preds"], points)


@pytest.mark.parametrize(
    ("points", "message"), [(np.zeros((5, 16, 2)), "shape"), (np.full((6, 16, 2), np.nan), "finite")]
)
def test_unusable_predictions_are_refused(mpii, tmp_path, capsys, points, message):
    savemat(tmp_path / "given.mat", {"preds": points})
    assert main(["eval", "--data", str(mpii), "--predictions", str(tmp_path / "given.mat")]) == 2
    assert message in capsys.readouterr().err


def test_a_matlab_file_of_other_people_is_refused_and_none_is_said(mpii):
    save_json(mpii / "annot/valid.json", entries_of(mpii)[::-1])
    with pytest.raises(UserError, match="disagree on where the joints lie"):
        open_for_evaluation(Source(mpii))
    (mpii / "annot/gt_valid.mat").unlink()
    assert "PCKh needs the head sizes" in open_for_evaluation(Source(mpii)).notes[0]


def test_a_coco_model_goes_on_to_mpii_and_every_file_of_its_results_scores_alike(mpii, evaluate, tmp_path, capsys):
    run = tmp_path / "run"
    words = ["train", *small_flags(), "--data", mpii, "--init", STORED / "run_v1", "--steps", 5, "--workdir", run]
    assert main([*map(str, words), "--precision", "float32"]) == 0
    assert "12 of 16 joints and 8 of 15 limbs" in capsys.readouterr().err
    score = json.loads((run / "metrics.json").read_text())["PCKh"]
    assert evaluate("--data", mpii, "--model", run)["PCKh"] == score > 20
    for name in ("predictions.mat", "predictions.json"):
        assert evaluate("--data", mpii, "--predictions", tmp_path / "out" / name)["PCKh"] == score

    assert main(["prepare", str(mpii), "--out", str(tmp_path / "shards")]) == 0
    assert evaluate("--data", tmp_path / "shards", "--model", run)["PCKh"] == score

    unlabelled = [{key: entry[key] for key in ("image", "center", "scale")} for entry in entries_of(mpii)]
    expected = loadmat(tmp_path / "out/predictions.mat")["preds"]
    assert "PCKh" not in evaluate("--data", save_json(mpii / "annot/test.json", unlabelled), "--model", run)
    np.testing.assert_array_equal(loadmat(tmp_path / "out/predictions.mat")["preds"], expected)


def test_a_repaired_scale_is_said(mpii):
    assert not any("scale" in note for note in open_for_evaluation(Source(mpii)).notes)
    entries = entries_of(mpii)
    save_json(mpii / "annot/valid.json", [entries[0] | {"scale": 0}, *entries[1:]])
    assert "1 annotations have no usable scale" in open_for_evaluation(Source(mpii)).notes[0]
