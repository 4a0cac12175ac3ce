from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kbof_jax.core.errors import UserError
from kbof_jax.core.skeleton import COCO, MPII, Skeleton
from kbof_jax.datasets.readers.labels import make_labels
from kbof_jax.datasets.skeletons.file import apply_skeleton_file, skeleton_facts, skeleton_text
from kbof_jax.datasets.skeletons.tree import derive_limbs
from kbof_jax.datasets.source import Source
from kbof_jax.datasets.splits import open_for_evaluation
from tests.helpers import write_yolo

UNNAMED = Skeleton(("1", "2", "3"), ((0, 1),), (0.05,) * 3)


@pytest.fixture
def apply(tmp_path):
    def run(text, skeleton=UNNAMED, name="skeleton.yaml"):
        (tmp_path / name).write_text(text, "utf-8")
        return apply_skeleton_file(skeleton, tmp_path / name)

    return run


def labels_of(points, flags=2):
    triples = np.dstack([points, np.broadcast_to(flags, points.shape[:2])])
    return make_labels(np.zeros(len(points)), triples, np.zeros((len(points), 4)), str)[0]


def test_a_file_overrides_only_what_it_states(apply):
    skeleton = apply("joints: [nose, on, off]\nflip_pairs: [[on, off]]\nsigmas: 0.1")
    assert skeleton == Skeleton(("nose", "on", "off"), ((0, 1),), (0.1,) * 3, (0, 2, 1))
    assert apply('{\n\t"limbs": [[1, 3], ["3", 2]]}', name="s.json") == replace(UNNAMED, limbs=((0, 2), (2, 1)))


def test_a_file_can_mirror_without_pairs_or_forbid_it(apply):
    assert apply("flip_pairs: []").mirror_joints == (0, 1, 2)
    assert apply("flip_pairs: never", COCO).mirror_joints is None


def test_cocos_names_bring_cocos_tables(apply):
    unnamed = Skeleton(tuple(map(str, range(17))), (), (0.05,) * 17)
    assert apply(f"joints: [{', '.join(COCO.joints)}]", unnamed) == COCO


@pytest.mark.parametrize("skeleton", [COCO, MPII, UNNAMED, replace(UNNAMED, joints=("a: b", "né #1", "null"))])
def test_the_written_file_reads_back(apply, skeleton):
    assert skeleton_facts(apply(skeleton_text(skeleton), skeleton)) == skeleton_facts(skeleton)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a, b]", "no skeleton file"),
        ("joints: [left_a, right_a, b]\nflip_pairs: []", "leaves left_a and right_a unswapped"),
        ("limbs: [[1, 2]", "not valid YAML"),
        ("limb: []", "Did you mean 'limbs'"),
        ("joints: [a, b]", "names 2 joints, but the labels have 3"),
        ("joints: [a, a, b]", "two joints have the name 'a'"),
        ("joints: [3, 2, 1]", "in the labels' order"),
        ("limbs: [[0, 1]]", "'0', which is no joint's name"),
        ("limbs: [1, 2]", "each pair must be a list"),
        ("flip_pairs: [[1, 2], [2, 3]]", "in two pairs"),
        ("sigmas: [0.1, 0.1]", "list of 3"),
        ("sigmas: 0", "above 0"),
    ],
)
def test_a_faulty_file_is_named(apply, text, message):
    with pytest.raises(UserError, match=f"skeleton.yaml.*{message}"):
        apply(text)


def test_renaming_the_joints_in_the_written_file_is_enough(apply):
    skeleton = apply(skeleton_text(UNNAMED).replace("joints: ['1', '2', '3']", "joints: [nose, eyeL, eyeR]"))
    assert (skeleton.limbs, skeleton.mirror_joints) == (((0, 1),), (0, 2, 1))
    assert apply("# nothing yet") == UNNAMED


def test_a_data_sets_own_file_is_found(figures, tmp_path):
    folder = write_yolo(figures, tmp_path, kpt_names=None)
    (folder / "skeleton.yaml").write_text(skeleton_text(COCO))
    assert skeleton_facts(open_for_evaluation(Source(folder)).skeleton) == skeleton_facts(COCO)


@pytest.mark.parametrize("seed", range(5))
def test_the_tree_of_a_jointed_body_is_recovered(seed):
    random = np.random.default_rng(seed)
    parents, points = [int(random.integers(joint)) for joint in range(1, 12)], np.zeros((300, 12), complex)
    for joint, parent in enumerate(parents, start=1):
        points[:, joint] = points[:, parent] + 50 * np.exp(2j * np.pi * random.random(300))
    labels = labels_of(np.dstack([points.real, points.imag]), 2 * (random.random((300, 12)) > 0.2))
    assert set(derive_limbs(labels, None)) == {(parent, joint) for joint, parent in enumerate(parents, start=1)}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("mirror", [None, COCO.mirror_joints, (*(joint ^ 1 for joint in range(16)),)])
def test_any_labels_give_a_tree_which_is_symmetric_if_a_joint_lies_on_the_midline(seed, mirror):
    random, joints = np.random.default_rng(seed), len(mirror or range(9))
    flags = 2 * (random.random((3, joints)) > 0.4)
    limbs = derive_limbs(labels_of(random.uniform(0, 99, (3, joints, 2)), flags), mirror)
    graph = coo_array((np.ones(len(limbs)), np.transpose(limbs)), (joints, joints))
    assert len(limbs) == joints - 1 and connected_components(graph)[0] == 1
    assert mirror != COCO.mirror_joints or replace(COCO, limbs=limbs).mirror_limbs
