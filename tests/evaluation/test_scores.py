import json

import jax.numpy as jnp
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from kbof_jax.codecs.heatmaps import encode_heatmaps, joint_weights
from kbof_jax.core import skeleton
from kbof_jax.core.crop import box_windows, to_grid, vary_windows
from kbof_jax.core.poses import Poses
from kbof_jax.datasets.picture_checks import check_subjects
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from kbof_jax.evaluation.evaluate import evaluate_model
from kbof_jax.inference.decoding import decode_maps
from kbof_jax.inference.top_down import TopDown
from kbof_jax.metrics.suppression import suppress_duplicates
from kbof_jax.models.specs import HRNETS, GeneratorSpec
from kbof_jax.weights.model_info import ModelInfo
from tests.helpers import STORED, perfect_results, read_labels, save_json

SUMMARY = ("AP", "AP50", "AP75", "APM", "APL", "AR")


def by_pycocotools(labels, results):
    truth = COCO(labels)
    evaluation = COCOeval(truth, truth.loadRes(str(results)), "keypoints")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return pytest.approx([None if value < 0 else value for value in evaluation.stats[:6]], abs=1e-12)


@pytest.fixture
def score(evaluate, tmp_path):
    return lambda labels, results: evaluate(
        "--data",
        save_json(tmp_path / "labels.json", labels),
        "--predictions",
        save_json(tmp_path / "results.json", results),
    )


class Oracle:
    """A route that puts perfect heatmaps in the place of the network's, for the plain and the mirrored crop."""

    precision, batch_size = "float32", 16

    def __init__(self, dataset):
        self.info = ModelInfo(GeneratorSpec(HRNETS["w32"], fields="off"), dataset.skeleton, (256, 192), 2.0, "none")
        self.subjects, self.done = dataset.subjects, 0

    def find_joints(self, batches, flip_test, decoder):
        return (self._find(crops, flip_test) for crops in batches)

    def _find(self, crops, flip_test):
        subjects = self.subjects[np.arange(self.done, self.done + len(crops)) % len(self.subjects)]
        self.done += len(crops)
        upright, ones = box_windows(subjects.boxes, (256, 192)), np.ones(len(crops))
        views = [
            (upright, slice(None)),
            (vary_windows(upright, ones, 0 * ones, ones > 0), list(skeleton.COCO.mirror_joints)),
        ]
        heatmaps = []
        for windows, order in views:
            cells = jnp.asarray(to_grid(subjects.keypoints, windows, (64, 48))[:, order], jnp.float32)
            weights = joint_weights(cells, jnp.asarray(subjects.flags[:, order] > 0), (64, 48), 2.0)
            heatmaps.append(encode_heatmaps(cells, weights, (64, 48), 2.0))
        return decode_maps(self.info, flip_test, "highest", jnp.concatenate(heatmaps))


@pytest.mark.parametrize(("data", "least"), [("figures", 1.0), ("coco_small", 0.97)])
def test_perfect_heatmaps_reach_the_ceiling(request, data, least):
    dataset = check_subjects(open_for_evaluation(Source(request.getfixturevalue(data))))
    oracle = Oracle(dataset)
    metrics = evaluate_model(TopDown(oracle.info, oracle), dataset).metrics
    print(f"AP {metrics['AP']:.4f}")
    assert metrics["AP"] >= least and metrics["PCK"] >= least


@pytest.mark.parametrize("with_boxes", [False, True])
def test_scores_of_real_labels_are_those_of_pycocotools(coco_small, score, tmp_path, with_boxes):
    labels, random = read_labels(coco_small, "val2017"), np.random.default_rng(0)
    results = [
        entry | {"keypoints": (entry["keypoints"] + random.normal(0, random.uniform(1, 9), 51)).tolist()}
        | {"score": round(random.random(), 1)} | ({"bbox": [0, 0, *random.uniform(9, 200, 2)]} if with_boxes else {})
        for entry in 2 * perfect_results(labels)
    ]  # fmt: skip
    metrics = score(labels, results)
    assert 0.1 < metrics["AP"] < 0.9
    assert [metrics[name] for name in SUMMARY] == by_pycocotools(tmp_path / "labels.json", tmp_path / "results.json")
    assert [metrics[name] for name in SUMMARY] == by_pycocotools(
        tmp_path / "labels.json", tmp_path / "out/predictions.json"
    )


@pytest.mark.parametrize("rename", [lambda n: n - 1, lambda n: f"image {n}", lambda n: 2**63 + n, float])
def test_perfect_predictions_score_1_whatever_the_ids(figures, score, rename):
    labels = read_labels(figures)
    labels["categories"] = [{"id": 1, "name": "dog"}, labels["categories"][0] | {"id": 15}]
    for image, entry in zip(labels["images"], labels["annotations"], strict=True):
        image["id"] = rename(image["id"])
        entry.update(id=0, image_id=image["id"], category_id=15.0, iscrowd=False, num_keypoints=0, area=0)
    assert score(labels, perfect_results(labels))["AP"] == 1


def test_no_predictions_score_0(figures, score):
    metrics = score(read_labels(figures), [])
    assert (metrics["AP"], metrics["PCK"]) == (0, 0)


def test_pck_counts_joints_within_a_tenth_of_the_box(figures, score):
    labels = read_labels(figures)
    results = json.loads(json.dumps(perfect_results(labels)))[:5]
    for entry, result in zip(labels["annotations"], results, strict=False):
        result["keypoints"][0] += 0.11 * max(entry["bbox"][2:])
        result["keypoints"][3] += 0.09 * max(entry["bbox"][2:])
        entry["keypoints"][2] = 1
    metrics = score(labels, results)
    assert metrics["protocol"]["notes"] == ["1 of 6 labelled pictures have no prediction, and count as misses."]
    assert metrics["PCK"] == pytest.approx(5 * 16 / (6 * 17))
    assert (metrics["PCK_hidden"], metrics["PCK_visible"]) == pytest.approx((0, 80 / 97))
    assert (metrics["PCK_per_joint"]["nose"], metrics["PCK_per_joint"]["left_eye"]) == pytest.approx((0, 5 / 6))


@pytest.mark.parametrize(("similarity", "kept"), [(0.91, [1]), (0.89, [1, 0])])
def test_a_pose_is_a_duplicate_above_oks_0_9(similarity, kept):
    apart = np.sqrt(-2 * 2000 * 0.1**2 * np.log(similarity))
    poses = Poses(np.array([[[0.0, 0]], [[apart, 0]]]), np.ones((2, 1)), np.array([0.5, 0.6]), np.zeros((2, 4)))
    assert suppress_duplicates(poses, np.array([1000.0, 3000]), (0.05,)) == kept


def test_a_model_is_scored_by_the_protocol_with_a_detections_file(figures, evaluate, tmp_path):
    labels = read_labels(figures)
    detections = [
        {"file_name": f"{entry['image_id']}.jpg", "bbox": entry["bbox"], "score": box_score}
        for box_score in (0.25, 0.5)
        for entry in labels["annotations"]
    ] + [{"image_id": 1, "category_id": 2, "bbox": [0, 0, 9, 9], "score": 1}]
    metrics = evaluate(
        "--model", STORED / "run_v1", "--data", figures, "--boxes", save_json(tmp_path / "d.json", detections)
    )
    assert (metrics["protocol"]["boxes"], metrics["protocol"]["flip_test"]) == ("d.json", True)
    results = json.loads((tmp_path / "out/predictions.json").read_text())
    assert len(results) == 6
    for result in results:
        joint_scores = np.array(result["keypoints"][2::3])
        assert result["score"] == pytest.approx(0.5 * joint_scores[joint_scores > 0.2].mean(), abs=1e-4)
    truth = figures / "annotations/person_keypoints_val.json"
    assert metrics["AP50"] > 0
    assert [metrics[name] for name in SUMMARY] == by_pycocotools(truth, tmp_path / "out/predictions.json")


def test_labels_with_the_joints_in_another_order_get_the_same_score(figures, evaluate, tmp_path):
    labels, model = read_labels(figures), ("--model", STORED / "run_v1", "--images", figures / "val")
    expected = evaluate(*model, "--data", figures)
    labels["categories"][0]["keypoints"].reverse()
    for entry in labels["annotations"]:
        entry["keypoints"] = np.reshape(entry["keypoints"], (17, 3))[::-1].ravel().tolist()
    metrics = evaluate(*model, "--data", save_json(tmp_path / "reversed.json", labels))
    assert (metrics["AP"], metrics["PCK_per_joint"]) == (expected["AP"], expected["PCK_per_joint"])


def test_labels_that_list_only_images_give_results_and_no_score(figures, evaluate, tmp_path):
    labels = read_labels(figures)
    boxes = [{"image_id": entry["image_id"], "bbox": entry["bbox"], "score": 1} for entry in labels.pop("annotations")]
    metrics = evaluate(
        *("--model", STORED / "run_v1", "--boxes", save_json(tmp_path / "boxes.json", boxes)),
        *("--data", save_json(tmp_path / "test-dev.json", labels), "--images", figures / "val"),
    )
    assert "AP" not in metrics and len(json.loads((tmp_path / "out/predictions.json").read_text())) == 6


def test_categories_with_the_same_joints_score_as_in_pycocotools_and_keep_their_ids(figures, evaluate, tmp_path):
    labels = read_labels(figures)
    labels["categories"] = [labels["categories"][0] | {"id": id_, "name": str(id_)} for id_ in (7, 3)]
    for entry, category in zip(labels["annotations"], [3, 7, 7, 7, 7, 3], strict=True):
        entry["category_id"] = category
    truth = save_json(tmp_path / "labels.json", labels)
    metrics = evaluate("--model", STORED / "run_v1", "--data", truth, "--images", figures / "val")
    results = json.loads((tmp_path / "out/predictions.json").read_text())
    assert [result["category_id"] for result in results] == [3, 7, 7, 7, 7, 3] and metrics["AP"] > 0
    assert [metrics[name] for name in SUMMARY] == by_pycocotools(truth, tmp_path / "out/predictions.json")
    assert evaluate("--predictions", tmp_path / "out/predictions.json", "--data", truth)["PCK"] == metrics["PCK"]


def test_pck_counts_every_subject_of_a_crowded_picture_and_ap_says_that_it_does_not(figures, score, tmp_path):
    labels = read_labels(figures)
    first = labels["annotations"][0]
    moved = (np.reshape(first["keypoints"], (17, 3)) + np.array([200 * n, 0, 0]) for n in range(25))
    labels["annotations"] = [first | {"id": n + 1, "keypoints": own.ravel().tolist()} for n, own in enumerate(moved)]
    metrics = score(labels, perfect_results(labels))
    assert metrics["PCK"] == 1 and "one has 25 subjects" in metrics["protocol"]["notes"][-1]
    assert [metrics[name] for name in SUMMARY] == by_pycocotools(tmp_path / "labels.json", tmp_path / "results.json")
