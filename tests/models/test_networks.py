from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from kbof_jax.core.skeleton import COCO
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.discriminator import Discriminator
from kbof_jax.models.generator import Generator
from kbof_jax.models.initial import initial_variables, variable_shapes
from kbof_jax.models.specs import HRNETS, DiscriminatorSpec, GeneratorSpec, HeadSpec, HRNetSpec
from kbof_jax.models.upsampling import deconvolve
from tests.helpers import assert_trees_close

IMAGE = jax.ShapeDtypeStruct((1, 256, 192, 3), "float32")
IMAGES = np.random.default_rng(0).normal(size=(4, 32, 32, 3)).astype("f")
MICRO = GeneratorSpec(HRNETS["micro"], head=HeadSpec(width=8, dilations=(1, 2, 3)))


def parameters(spec):
    return sum(leaf.size for leaf in jax.tree.leaves(variable_shapes(Generator(spec, COCO), IMAGE)["params"]))


def start(module, *inputs):
    return initial_variables(module, np.random.default_rng(0), *inputs)


@pytest.mark.parametrize(("name", "count"), [("w18_small", 3_616_675), ("w32", 28_536_113), ("w48", 63_595_745)])
def test_plain_hrnets_have_the_published_sizes(name, count):
    assert parameters(GeneratorSpec(HRNETS[name], "nearest", HeadSpec("off"), "off")) == count


def test_the_whole_generator_has_about_30_million_weights():
    assert parameters(GeneratorSpec(HRNETS["w32"])) == pytest.approx(29.7e6, abs=0.05e6)


@pytest.mark.parametrize(
    ("switches", "heatmaps", "fields", "inputs"),
    [
        ({}, [17], [76, 76], {"field0": 8, "field1": 84, "heatmap0": 84}),
        ({"fields": "off"}, [17], [], {"heatmap0": 8}),
        ({"fields": "one_way", "field_stages": 1}, [17], [38], {"field0": 8, "heatmap0": 46}),
        ({"field_stages": 1, "heatmap_stages": 2}, [17, 17], [76], {"field0": 8, "heatmap0": 84, "heatmap1": 101}),
        ({"heatmaps_first": True}, [17], [76, 76], {"heatmap0": 8, "field0": 25, "field1": 101}),
    ],
)
def test_stages_chain_as_the_switches_say(switches, heatmaps, fields, inputs):
    maps, variables = jax.eval_shape(
        Generator(replace(MICRO, **switches), COCO).init_with_output, jax.random.key(0), IMAGE
    )
    assert [stage.shape for stage in maps.heatmaps] == [(1, 64, 48, depth) for depth in heatmaps]
    assert [stage.shape for stage in maps.fields] == [(1, 64, 48, depth) for depth in fields]
    heads = {name: head for name, head in variables["params"].items() if name != "backbone"}
    assert {name: head["scale0"]["kernel"].shape[2] for name, head in heads.items()} == inputs


def test_head_switches_change_the_result():
    spec = replace(MICRO, fields="off")
    variables = start(Generator(spec, COCO), IMAGES)
    heads = [spec.head, replace(spec.head, kind="parallel"), replace(spec.head, dilations=(1, 2, 4))]
    run = jax.jit(
        lambda: [Generator(replace(spec, head=head), COCO).apply(variables, IMAGES).heatmaps[0] for head in heads]
    )
    waterfall, parallel, wider = run()
    assert not np.array_equal(waterfall, parallel) and not np.array_equal(waterfall, wider)


def test_a_deconvolution_starts_as_interpolation():
    path = start(Generator(MICRO, COCO), IMAGES)["params"]["backbone"]["last_module"]["from1_to0"]
    ramp = jnp.broadcast_to(jnp.arange(3.0)[:, None] + jnp.arange(8), (1, 2, 3, 8))
    doubled = deconvolve(ramp, path["double0"]["upsampling_kernel"], Arithmetic())
    np.testing.assert_allclose(doubled[0, :, :, 5], [[5, 5.5, 6, 6.5, 7, 7]] * 4)


def test_every_arithmetic_gives_the_same_maps_and_gradients():
    backbone = HRNetSpec((4, 8, 12), (2, 1), blocks=2, bottlenecks=2, stem_width=8, bottleneck_width=4)
    spec = GeneratorSpec(backbone, head=HeadSpec("off"), field_stages=1)
    variables = start(Generator(spec, COCO), IMAGES)

    def run(arithmetic):
        def loss(params):
            generator = Generator(spec, COCO, arithmetic)
            maps, _ = generator.apply(variables | {"params": params}, IMAGES, True, mutable=True)
            return ((maps.heatmaps[0] - 1) ** 2).sum(), maps.heatmaps[0]

        gradient, heatmaps = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
        assert heatmaps.dtype == jnp.float32
        return heatmaps, ravel_pytree(gradient["backbone"])[0]

    exact = run(Arithmetic())
    # Rounding flips ReLUs, which moves a random network's gradient by about a third on either bfloat16 path.
    for arithmetic, tolerances in (
        (Arithmetic(tuned_for_cpu=True), (1e-4, 1e-3)),
        (Arithmetic(bfloat16=True, tuned_for_cpu=True), (0.05, 0.5)),
        (Arithmetic(bfloat16=True), (0.05, 0.5)),
    ):
        for result, truth, tolerance in zip(run(arithmetic), exact, tolerances, strict=True):
            assert np.linalg.norm(result - truth) < tolerance * np.linalg.norm(truth)


def test_the_discriminator_sees_the_image_and_no_other_example():
    module = Discriminator(DiscriminatorSpec(HRNETS["micro"], head=HeadSpec(width=16, dilations=(1, 2))))
    heatmaps, images = np.random.default_rng(1).random((4, 8, 8, 17), "f"), IMAGES[:, :8, :8]
    variables, apply = start(module, heatmaps, images), jax.jit(module.apply)
    assert set(variables) == {"params"}
    other_images = np.concatenate([images[:1], 5 * images[:0:-1]])
    first, second = apply(variables, heatmaps, images), apply(variables, heatmaps, other_images)
    assert first.shape == heatmaps.shape
    assert_trees_close(first[0], second[0], 1e-6)
    assert np.abs(first[1] - second[1]).max() > 0.1 * np.abs(first[1]).max()
