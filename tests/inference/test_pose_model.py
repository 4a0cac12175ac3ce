import copy

import jax
import numpy as np
import pytest
from PIL import Image

import kbof_jax
from kbof_jax.core.poses import Poses
from kbof_jax.core.skeleton import COCO
from kbof_jax.inference.jax_route import JaxRoute
from kbof_jax.inference.top_down import TopDown
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.viz.skeletons import draw_poses
from kbof_jax.weights.model_file import load_model
from tests.helpers import ASTRONAUT, STORED, astronaut, read_labels

# Read off the picture by a model, to within about five pixels.
FACE = {"nose": (224, 127), "left_eye": (246, 103), "right_eye": (203, 101)}


@pytest.fixture(scope="module")
def small():
    return kbof_jax.load(STORED / "run_v1")


@pytest.fixture(scope="module")
def starter(dinov2_weights, detr_weights):
    return kbof_jax.load("starter", detector_size=256)


def test_paths_arrays_lists_and_folders_agree(small, tmp_path):
    Image.fromarray(astronaut()).save(tmp_path / "a.png")
    poses = small.predict(str(ASTRONAUT))
    assert [array.shape for array in vars(poses).values() if array is not None] == [
        (1, 17, 2),
        (1, 17),
        (1,),
        (1, 4),
        (1, 19),
    ]
    assert poses.boxes.tolist() == [[0, 0, 512, 512]]
    for other in (small.predict(astronaut()), *small.predict([ASTRONAUT, astronaut()]), *small.predict(tmp_path)):
        np.testing.assert_array_equal(other.keypoints, poses.keypoints)
    assert small.predict([]) == [] and small._detector is None


def test_a_subject_that_does_not_fill_its_picture_gets_a_closer_look(small, figures):
    labels = read_labels(figures, "train")["annotations"]
    photos = [figures / "train" / f"{entry['image_id']}.jpg" for entry in labels]
    truth = np.reshape([entry["keypoints"] for entry in labels], (-1, 17, 3))[..., :2]
    closer, once = (
        np.linalg.norm([poses.keypoints[0] for poses in small.predict(photos, boxes)] - truth, axis=-1).mean()
        for boxes in ("whole", [[[0, 0, 128, 128]]] * len(photos))
    )
    assert closer < 0.9 * once


def test_no_boxes_give_no_poses(small):
    poses = small.predict(astronaut(), boxes=[])
    assert [array.shape for array in vars(poses).values() if array is not None] == [
        (0, 17, 2),
        (0, 17),
        (0,),
        (0, 4),
        (0, 19),
    ]
    np.testing.assert_array_equal(small.draw(ASTRONAUT, poses), astronaut())


@pytest.mark.parametrize("through_jax", [False, True])
def test_any_number_of_people_compiles_once_and_keeps_its_order(small, caplog, through_jax):
    if through_jax:
        small = copy.copy(small)
        small._predictors = {False: TopDown(small.info, JaxRoute(load_model(STORED / "run_v1"), Arithmetic()))}
    boxes = np.random.default_rng(0).uniform(20, 250, (40, 4))
    first = small.predict(astronaut(), boxes=boxes[:1])
    with jax.log_compiles():
        seven, forty = (small.predict(astronaut()[:, :-count], boxes=boxes[:count]) for count in (7, 40))
    assert "Compiling" not in caplog.text and (len(seven), len(forty)) == (7, 40)
    np.testing.assert_array_equal(forty.boxes, boxes)
    np.testing.assert_allclose(forty[0].keypoints, first.keypoints, atol=1e-3)
    np.testing.assert_allclose(
        forty[-1].keypoints, small.predict(astronaut()[:, :-40], boxes[-1:]).keypoints, atol=1e-3
    )


@pytest.mark.parametrize("boxes", [[1, 2, 3, 4], [[1, 2, 3]], [[1, 2, 0, 4]], [[1, 2, np.nan, 4]], [[1], []], "find"])
def test_senseless_boxes_are_refused(small, boxes):
    with pytest.raises(kbof_jax.UserError, match="boxes"):
        small.predict(astronaut(), boxes=boxes)


def test_starter_finds_the_astronaut_at_any_size_and_place(starter):
    photo = astronaut()
    enlarged = np.array(Image.fromarray(photo).resize((2048, 2048)))
    tall = np.pad(photo, ((300, 0), (0, 0), (0, 0)))
    for pixels, scale, offset in ((photo, 1, 0), (enlarged, 4, 0), (tall, 1, 300)):
        poses = starter.predict(pixels)
        assert len(poses) == 1
        keypoints, scores = (
            dict(zip(COCO.joints, rows[0], strict=True)) for rows in (poses.keypoints, poses.keypoint_scores)
        )
        for joint, truth in FACE.items():
            assert np.linalg.norm((keypoints[joint] - (0, offset)) / scale - truth) < 10
        assert keypoints["left_shoulder"][0] > keypoints["nose"][0] > keypoints["right_shoulder"][0]
        assert scores["nose"] > 0.6 and scores["left_ankle"] < 0.2
        eyes, shin = (COCO.limbs.index(limb) for limb in ((1, 2), (15, 13)))
        assert poses.limb_scores[0, eyes] > 0.6 > 0.2 > poses.limb_scores[0, shin]


def test_starter_finds_nobody_in_an_empty_picture(starter):
    for pixels in (np.full((512, 512, 3), 120, np.uint8), np.zeros((1, 1, 3), np.uint8), astronaut()[:150, 360:510]):
        assert len(starter.predict(pixels)) == 0


def test_drawings_tell_left_from_right_and_leave_out_unsure_joints():
    keypoints, scores = np.zeros((1, 17, 2)) + 50, np.zeros((1, 17))
    keypoints[0, [5, 6, 7]], scores[0, [5, 6, 7]] = [(80, 20), (20, 20), (80, 80)], [0.9, 0.9, 0.1]
    drawn = draw_poses(np.zeros((100, 100, 3), np.uint8), Poses(keypoints, scores, np.ones(1), np.ones((1, 4))), COCO)
    assert drawn[20, 80, 0] > 200 > drawn[20, 80, 2] and drawn[20, 20, 2] > 200 > drawn[20, 20, 0]
    assert drawn[20, 50].min() > 150 and not drawn[30:].any()
