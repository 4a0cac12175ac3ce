from dataclasses import replace

import jax
import numpy as np
import pytest

from kbof_jax.core.skeleton import COCO, MPII, Skeleton
from kbof_jax.models.generator import Generator
from kbof_jax.models.initial import initial_variables
from kbof_jax.models.specs import HRNETS, GeneratorSpec, HeadSpec
from kbof_jax.weights.model_info import ModelInfo
from kbof_jax.weights.torch_layers import fill, without_collections
from kbof_jax.weights.transfer import transfer_heads
from tests.helpers import assert_trees_close

HEAD = HeadSpec(width=8, dilations=(1, 2))
OLD = ModelInfo(GeneratorSpec(HRNETS["micro"], head=HEAD), COCO, (16, 16), 2.0, "none")


def seeded(info, seed):
    variables = initial_variables(
        Generator(info.generator, info.skeleton), np.random.default_rng(seed), info.blank_input
    )
    # Outputs as large as the features, so that a stage that reads the wrong ones shows it.
    return jax.tree.map_with_path(lambda path, x: 3000 * x if path[-1].key == "output_kernel" else x, variables)


@pytest.mark.parametrize(
    "spec",
    [OLD.generator, replace(OLD.generator, head=HeadSpec("off"), heatmaps_first=True, heatmap_stages=2)],
)
def test_reordered_renamed_and_added_joints_leave_the_old_ones_maps_as_they_were(spec):
    joints = ("tail", *(name.replace("left_", "L ").replace("right_", "R ") for name in COCO.joints[::-1]))
    limbs = (*((17 - b, 17 - a) for a, b in COCO.limbs[::-1]), (0, 1))
    old = replace(OLD, generator=spec)
    new, before = replace(old, skeleton=Skeleton(joints, limbs, (0.05,) * 18)), seeded(old, 0)
    tensors = without_collections(before)
    kept = transfer_heads(tensors, old, new)
    after = fill(seeded(new, 1), {path: x for path, x in tensors.items() if "backbone" in path} | kept.tensors, "")
    images = np.random.default_rng(2).normal(size=(1, 16, 16, 3))
    a, b = (jax.jit(Generator(spec, info.skeleton).apply)(own, images) for info, own in ((old, before), (new, after)))
    assert_trees_close(b.heatmaps[-1][..., :0:-1], a.heatmaps[-1], 1e-5)
    fields = b.fields[-1].reshape(4, 4, 20, 2, 2)
    assert_trees_close(fields[:, :, 18::-1, ::-1].ravel(), a.fields[-1].ravel(), 1e-5)
    assert not b.heatmaps[-1][..., 0].any() and not fields[:, :, 19].any()
    assert (len(kept.joints), kept.limbs) == (17, 19)


def test_mpii_takes_cocos_twelve_shared_joints():
    tensors = without_collections(seeded(OLD, 0))
    kept = transfer_heads(tensors, OLD, replace(OLD, skeleton=MPII))
    old, new = (own["heatmap0/output/output_kernel"] for own in (tensors, kept.tensors))
    from_coco = {0: 16, 1: 14, 2: 12, 3: 11, 4: 13, 5: 15, 10: 10, 11: 8, 12: 6, 13: 5, 14: 7, 15: 9}
    np.testing.assert_array_equal(new[..., list(from_coco)], old[..., list(from_coco.values())])
    assert not new[..., 6:10].any() and kept.limbs == 8
    np.testing.assert_array_equal(kept.tensors["field1/decode2/kernel"], tensors["field1/decode2/kernel"])


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"fields": "off"}, ["heatmap0"]),
        ({"fields": "one_way", "field_stages": 3}, ["field0", "field1", "heatmap0"]),
        ({"head": replace(HEAD, width=16)}, []),
    ],
)
def test_other_stages_keep_what_fits(change, stages):
    new = replace(OLD, generator=replace(OLD.generator, **change))
    kept = transfer_heads(without_collections(seeded(OLD, 0)), OLD, new)
    fill(seeded(new, 1), kept.tensors, "")  # raises on a misfit
    assert kept.stages == stages and {path.split("/")[0] for path in kept.tensors} == set(stages)
