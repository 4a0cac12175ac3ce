import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from kbof_jax.cli.main import main
from kbof_jax.core.poses import Poses
from kbof_jax.datasets.coco_results import Predictions, joint_boxes
from kbof_jax.datasets.figures import write_figures
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.metrics.coco import score
from scripts.simulate_intervals import coverage
from tests.helpers import STORED, perfect_results, read_labels, save_json


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Thirty scenes, and evaluations of labels that were moved a little, a little otherwise, and a lot."""
    write_figures(folder := tmp_path_factory.mktemp("compare"), training=1, validation=30, seed=1, scenes=True)
    for seed, (name, error) in enumerate({"good": 2.0, "also good": 2.0, "bad": 4.0}.items()):
        random = np.random.default_rng(seed)
        results = [
            own | {"keypoints": (own["keypoints"] + random.normal(0, error, 51)).tolist(), "score": random.random()}
            for own in perfect_results(read_labels(folder))
        ]
        evaluate(folder, folder / name, "--predictions", save_json(folder / "results.json", results))
    return folder


def evaluate(data, out, *words):
    assert main(list(map(str, ["eval", "--data", data, "--out", out, *words]))) == 0


@pytest.fixture
def compare(folder, capsys):
    def run(first, second, *words, status=0):
        capsys.readouterr()
        assert main(["compare", str(folder / first), str(folder / second), *words]) == status
        said = capsys.readouterr()
        return json.loads(said.out) if words else said.out + said.err

    return run


def test_an_evaluation_against_itself_gives_exactly_0(compare):
    result = compare("good", "good", "--json")
    for row in (result, result["PCK"], *result["per_joint"].values()):
        assert (row["difference"], row["interval"], row["more_than_noise"]) == (0, [0, 0], False)
    assert len(result["per_joint"]) == 17 and "no difference" in compare("good", "good")


def test_the_difference_is_second_minus_first_and_is_put_in_words(folder, compare):
    good, bad = (json.loads((folder / name / "metrics.json").read_text()) for name in ("good", "bad"))
    result, backwards = compare("good", "bad", "--json"), compare("bad", "good", "--json")
    assert result["interval"][0] < result["difference"] == bad["AP"] - good["AP"] < result["interval"][1] < 0
    assert backwards["interval"] == pytest.approx([-bound for bound in result["interval"][::-1]])
    assert "lower than" in (said := compare("good", "bad")) and "That is more than noise" in said
    assert "That is within noise" in compare("good", "also good")
    assert good["intervals"]["AP"][0] < good["AP"] < good["intervals"]["AP"][1]


def test_a_resample_scores_as_pycocotools_scores_those_pictures_repeated(coco_small):
    dataset = open_for_evaluation(Source(coco_small))
    dataset = dataset.select_pictures(np.arange(len(dataset.pictures)) < 80)
    labels, random = dataset.labels, np.random.default_rng(0)
    labels = replace(labels, categories=random.integers(0, 2, len(labels)))
    dataset = replace(dataset, labels=labels, category_ids=(1, 2))
    rows = labels[np.tile(np.arange(len(labels)), 3)]  # with duplicates, and over 20 poses in some pictures
    keypoints = rows.keypoints + random.normal(0, random.uniform(1, 9, (len(rows), 1, 1)), rows.keypoints.shape)
    poses = Poses(keypoints, np.ones(rows.flags.shape), random.random(len(rows)), joint_boxes(keypoints))
    outcomes = score(Predictions(rows.pictures, poses, rows.categories), dataset)[1]

    for drawn in (np.arange(80), np.sort(random.integers(0, 80, 80))):
        (pictures, of_labels), (places, of_poses) = (
            np.nonzero(drawn[:, None] == own.pictures) for own in (labels, rows)
        )
        repeated = replace(dataset, labels=replace(labels[of_labels], pictures=pictures))
        expected = score(Predictions(places, poses[of_poses], rows.categories[of_poses]), repeated)[0]
        found = outcomes.scores(np.bincount(drawn, minlength=80)[None].astype(float))
        assert 0.1 < expected["AP"] == pytest.approx(found["AP"][0], abs=1e-12)
        assert found["per_joint"][0].tolist() == pytest.approx(list(expected["PCK_per_joint"].values()))


def test_the_interval_covers_the_true_difference_about_95_times_in_100():
    assert 0.88 <= coverage(pictures=60, trials=60, thresholds=2) < 1


def test_other_labels_and_spoilt_folders_are_refused(folder, compare):
    labels = read_labels(folder)
    labels["annotations"][0]["keypoints"][0] += 1
    evaluate(save_json(folder / "other.json", labels), folder / "other", "--predictions", folder / "results.json")
    assert "different labels" in compare("good", "other", status=2)
    assert "holds no evaluation" in compare("good", "val", status=2)
    assert "has no outcomes.safetensors" in compare("good", STORED / "run_v2", status=2)

    path = shutil.copytree(folder / "good", folder / "spoilt") / "outcomes.safetensors"
    newer = safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()) | {"format_version": np.array([2])})
    another = (folder / "bad/outcomes.safetensors").read_bytes()
    for content, message in ((newer, "Upgrade"), (another, "two evaluations"), (another[:999], "damaged")):
        path.write_bytes(content)
        assert message in compare("good", "spoilt", status=2)


def test_a_model_and_its_predictions_file_are_of_the_same_data_and_few_pictures_prove_nothing(folder, figures, compare):
    evaluate(figures, folder / "model", "--model", STORED / "run_v1", "--keep-trained-on")
    evaluate(figures, folder / "file", "--predictions", folder / "model/predictions.json")
    assert compare("model", "file", "--json")["interval"] == [0, 0]
    perfect = save_json(folder / "perfect.json", perfect_results(read_labels(figures)))
    evaluate(figures, folder / "perfect", "--predictions", perfect)
    assert json.loads((folder / "model/metrics.json").read_text())["intervals"] == {}
    assert "too few to tell" in compare("model", "perfect")


def test_a_stored_evaluation_opens(compare):
    assert compare(STORED / "evaluation_v1", STORED / "evaluation_v1", "--json")["pictures"] == 30
