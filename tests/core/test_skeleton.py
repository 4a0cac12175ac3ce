import pytest

from kbof_jax.core.joint_names import match_joints
from kbof_jax.core.skeleton import COCO, Skeleton


def named(*joints, limbs=()):
    return Skeleton(joints, limbs, (0.05,) * len(joints))


def test_coco_tables_are_the_published_ones():
    assert COCO.mirror_joints == (0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15)
    assert COCO.limbs[:5] == ((15, 13), (13, 11), (16, 14), (14, 12), (11, 12))
    partners = [2, 3, 0, 1, 4, 6, 5, 7, 9, 8, 11, 10, 12, 14, 13, 16, 15, 18, 17]
    assert COCO.mirror_limbs == tuple((partner, limb in (4, 7, 12)) for limb, partner in enumerate(partners))


def test_coco_sigmas_are_those_of_pycocotools():
    from pycocotools.cocoeval import Params

    assert COCO.sigmas == pytest.approx(Params("keypoints").kpt_oks_sigmas)


@pytest.mark.parametrize(
    "pair",
    [
        ("left_eye", "right_eye"),
        ("eyeL", "eyeR"),
        ("L Eye", "R Eye"),
        ("plier_left_head", "plier_right_head"),
        ("LEye", "REye"),
        ("leftear", "rightear"),
        ("frontleftpaw", "frontrightpaw"),
        ("forelegL1", "forelegR1"),
    ],
)
def test_pairs_come_from_names(pair):
    assert named(pair[0], "tail", pair[1]).mirror_joints == (2, 1, 0)


@pytest.mark.parametrize(
    "joints", [("1", "2"), ("left_eye", "nose"), ("lip", "rip"), ("l", "r"), ("left_a", "right_a", "left_b")]
)
def test_unclear_names_give_no_pairs(joints):
    assert named(*joints).mirror_joints is None


def test_a_limb_without_a_mirror_image_gives_no_limb_table():
    assert named("nose", "left_eye", "right_eye", limbs=((0, 1),)).mirror_limbs is None


@pytest.mark.parametrize(
    "others",
    [
        ("FL_paw", "FR_paw"),
        ("lwri", "rwri"),
        ("wing1", "wing2"),
        ("face-0", "face-1"),
        ("1_paw", "2_paw"),
        ("wingA", "wingB"),
        ("near_fin", "far_fin"),
        ("paw_back1", "paw_back2"),
    ],
)
def test_one_clear_pair_does_not_vouch_for_the_other_joints(others):
    assert named("left_ear", "right_ear", *others).mirror_joints is None
    assert named("left_ear", "right_ear", "tail1", "tail2").mirror_joints == (1, 0, 2, 3)


def test_joints_match_by_meaning_and_numbers_only_as_a_whole():
    assert match_joints(("eyeR", "tail", "L Eye", "Nose"), COCO.joints) == {0: 2, 2: 1, 3: 0}
    assert match_joints(("1", "2"), ("1", "2", "3")) == {}
    assert match_joints(("2", "1"), ("1", "2")) == {0: 1, 1: 0}
