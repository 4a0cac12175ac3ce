from dataclasses import replace
from functools import cache, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from kbof_jax.core.skeleton import COCO
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.discriminator import Discriminator
from kbof_jax.models.generator import Generator
from kbof_jax.models.specs import HRNETS, DiscriminatorSpec, GeneratorSpec, HeadSpec, TransformerSpec
from kbof_jax.pipeline.batches import Batch
from kbof_jax.training.method import LossWeights, Method, Network, initial_state
from kbof_jax.training.parallel import CompiledStep
from kbof_jax.training.steps import Phase, discriminator_step, generator_step, train_step
from kbof_jax.training.targets import make_images, make_targets
from kbof_jax.weights.model_info import ModelInfo
from tests.helpers import assert_trees_close

SIGMA, TUNED = 1.5, Arithmetic(tuned_for_cpu=True)
SPEC = GeneratorSpec(replace(HRNETS["micro"], blocks=1), "nearest", HeadSpec("off"))
# Keeps the raw gradient as its state, since an adaptive optimiser would hide a wrong scale.
RECORDER = optax.GradientTransformation(
    lambda params: jax.tree.map(jnp.zeros_like, params),
    lambda gradients, *_: (jax.tree.map(lambda gradient: -0.01 * gradient, gradients), gradients),
)
METHOD = Method(
    Generator(SPEC, COCO, TUNED),
    Discriminator(DiscriminatorSpec(HRNETS["micro"], "nearest", HeadSpec("off")), TUNED),
    RECORDER,
    RECORDER,
    SIGMA,
    LossWeights(adversarial_weight=0.5, k_rate=0.01),
)
random = np.random.default_rng(0)
BATCH = Batch(
    random.integers(0, 256, (4, 32, 32, 3), np.uint8),
    random.uniform(0, 7, (4, 17, 2)).astype("f"),
    random.random((4, 17)) < np.array([[0.9], [0.8], [0.5], [0.3]]),
    np.ones((4, 3), "f"),
)


@pytest.fixture(scope="module")
def state():
    """Output layers start near 0, so scale them up until every term matters."""
    fresh = initial_state(METHOD, ModelInfo(SPEC, COCO, (32, 32), SIGMA, "test"), seed=0)
    grown = jax.tree.map_with_path(lambda path, leaf: np.array(leaf) * (100 if "output_k" in str(path) else 1), fresh)
    return grown.replace(k=np.float32(0.3))


@cache
def jitted(function, method=METHOD):
    return jax.jit(partial(function, method))


def d(a, b, weights):
    return (weights[:, None, None] * (a - b) ** 2).sum() / (weights.size * np.pi * SIGMA**2)


def test_gradients_are_those_of_equations_15_and_16_at_the_old_parameters(state):
    images, targets = make_images(METHOD, BATCH), make_targets(METHOD, BATCH)
    taps = np.maximum(4 - np.abs(np.arange(32) - 4 * np.arange(8)[:, None] - 1.5), 0)  # a triangle round each cell
    taps /= taps.sum(axis=1, keepdims=True)
    small, weights = np.einsum("ah,nhwc,bw->nabc", taps, images, taps), targets.joint_weights

    def reconstruction(params, heatmaps):
        masked = heatmaps * weights[:, None, None]
        return d(masked, METHOD.discriminator.apply({"params": params}, masked, small), weights)

    def generator_loss(params):
        maps, _ = METHOD.generator.apply(state.generator_variables | {"params": params}, images, True, mutable=True)
        fields = sum(d(stage, targets.fields, targets.field_weights) for stage in maps.fields)
        adversarial = reconstruction(state.discriminator.params, maps.heatmaps[0])
        return 0.25 * fields + d(maps.heatmaps[0], targets.heatmaps, weights) + 0.5 * adversarial, maps.heatmaps[0]

    def discriminator_loss(params, predicted):
        real, fake = reconstruction(params, targets.heatmaps), reconstruction(params, predicted)
        return real - 0.3 * fake, (real, fake)

    for_generator, predicted = jax.jit(jax.grad(generator_loss, has_aux=True))(state.generator.params)
    for_discriminator, (real, fake) = jax.jit(jax.grad(discriminator_loss, has_aux=True))(
        state.discriminator.params, predicted
    )
    new, metrics = jitted(train_step)(state, BATCH, Phase())
    assert_trees_close(new.generator.optimizer_state, for_generator, 1e-4)
    assert_trees_close(new.discriminator.optimizer_state, for_discriminator, 1e-4)
    assert_trees_close([metrics[f"{name}_loss"] for name in ("real", "fake", "adversarial")], [real, fake, fake], 1e-5)
    assert new.k == pytest.approx(0.3 + 0.01 * float(0.5 * real - fake), abs=1e-6)
    assert new.k.dtype == jnp.float32


def test_each_step_changes_its_own_network_alone(state):
    def changed(a, b):
        return any(not np.array_equal(x, y) for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True))

    middle, evidence, _ = jitted(generator_step)(state, BATCH)
    assert_trees_close((middle.discriminator, middle.k), (state.discriminator, state.k))
    assert changed(middle.generator.params, state.generator.params) and changed(middle.batch_stats, state.batch_stats)
    end, _ = jitted(discriminator_step)(middle, evidence)
    assert_trees_close((end.generator, end.batch_stats), (middle.generator, middle.batch_stats))
    assert changed(end.discriminator.params, state.discriminator.params) and end.k != state.k
    assert_trees_close(end, jitted(train_step)(state, BATCH, Phase())[0], 1e-5)


def test_no_adversarial_weight_and_warm_up_both_equal_supervised_training(state):
    supervised, *_ = jitted(generator_step, replace(METHOD, discriminator=None))(
        state.replace(discriminator=None), BATCH
    )
    unweighted, *_ = jitted(generator_step, replace(METHOD, weights=LossWeights(adversarial_weight=0.0)))(state, BATCH)
    warming, _ = jitted(train_step)(state, BATCH, Phase(adversarial=0.0))
    for other in (unweighted, warming):
        assert_trees_close(other.generator, supervised.generator, 1e-5)
    assert warming.k == state.k
    with pytest.raises(AssertionError):
        assert_trees_close(jitted(train_step)(state, BATCH, Phase())[0].generator, supervised.generator, 1e-3)


def test_the_adversarial_gradient_flows_through_input_and_target(state):
    """With D(s) = 0.3 s the term is 0.49 |s|^2. Dropping either path changes its size or its sign."""

    class Shrinker(nn.Module):
        def __call__(self, heatmaps, _images):
            return 0.3 * heatmaps

    method = replace(METHOD, discriminator=Shrinker())
    _, (_, real, fake, weights), metrics = jitted(generator_step, method)(
        state.replace(discriminator=Network({}, {})), BATCH
    )
    mask = weights[:, None, None]
    ratio = 0.5 * 0.49 * np.linalg.norm(mask * fake) / np.linalg.norm(mask * (fake - real))
    assert metrics["adversarial_gradient_ratio"] == pytest.approx(ratio, rel=1e-4)


def test_unlabelled_joints_have_no_effect(state):
    junk = BATCH._replace(keypoints=np.where(BATCH.labelled[..., None], BATCH.keypoints, np.float32("nan")))
    assert_trees_close(jitted(train_step)(state, junk, Phase()), jitted(train_step)(state, BATCH, Phase()))


def test_the_discriminator_cannot_see_predictions_for_unlabelled_joints(state):
    _, evidence, _ = jitted(generator_step)(state, BATCH)
    junk = evidence._replace(fake=jnp.where(evidence.weights[:, None, None] > 0, evidence.fake, 9.0))
    assert_trees_close(jitted(discriminator_step)(state, junk), jitted(discriminator_step)(state, evidence))


def test_a_batch_without_labels_changes_no_weight(state):
    new, metrics = jitted(train_step)(state, BATCH._replace(labelled=np.zeros((4, 17), bool)), Phase())
    assert not metrics["skipped"]
    assert_trees_close((new.generator, new.discriminator, new.k), (state.generator, state.discriminator, state.k))


@pytest.mark.parametrize("network", ["generator", "discriminator"])
def test_a_step_that_is_not_finite_leaves_the_whole_state_as_it_was(state, network):
    huge = state.replace(**{network: jax.tree.map(lambda leaf: leaf * np.float32(1e30), getattr(state, network))})
    new, metrics = jitted(train_step)(huge, BATCH, Phase())
    assert metrics["skipped"]
    assert_trees_close(new, huge)


def test_two_devices_give_the_gradients_statistics_and_k_of_one(state):
    step = CompiledStep(METHOD, jax.devices()[:2], state, BATCH)
    two, metrics = step(step.place(state), BATCH, Phase())
    assert_same_step(jitted(train_step)(state, BATCH, Phase()), (two, metrics))
    for leaf in jax.tree.leaves(two):  # pmap takes on trust that the devices agree
        np.testing.assert_array_equal(*(shard.data for shard in leaf.addressable_shards))
    assert not step(two, BATCH, Phase())[1]["skipped"]


def assert_same_step(a, b):
    (one, one_metrics), (two, two_metrics) = a, b
    for part in (
        lambda s: s.generator.optimizer_state,
        lambda s: s.discriminator.optimizer_state,
        lambda s: s.batch_stats,
        lambda s: s.k - 0.3,
    ):
        assert_trees_close(part(two), part(one), 1e-4)
    assert jax.tree.map(float, two_metrics) == pytest.approx(jax.tree.map(float, one_metrics), rel=1e-4)


def test_accumulated_gradients_are_those_of_one_pass_where_batch_statistics_are_fixed(state):
    fixed = replace(METHOD, fixed_batch_stats=True)
    whole, parts = (jitted(train_step, replace(fixed, accumulation=count))(state, BATCH) for count in (1, 4))
    assert_same_step(whole, parts)
    assert_trees_close(parts[0].batch_stats, state.batch_stats)


def test_accumulation_normalises_each_part_alone_on_any_number_of_devices(state):
    method = replace(METHOD, accumulation=2)
    one = jitted(train_step, method)(state, BATCH)
    step = CompiledStep(method, jax.devices()[:2], state, BATCH)
    assert_same_step(one, step(step.place(state), BATCH, Phase()))

    even, odd = (jax.tree.map(lambda rows, at=at: rows[at::2], BATCH) for at in range(2))
    first = jitted(train_step)(state, even)[0]
    second = jitted(train_step)(state.replace(batch_stats=first.batch_stats), odd)[0]
    mean = jax.tree.map(lambda a, b: (a + b) / 2, first.generator.optimizer_state, second.generator.optimizer_state)
    assert_trees_close((one[0].generator.optimizer_state, one[0].batch_stats), (mean, second.batch_stats), 1e-4)


def test_remat_gives_the_same_step(state):
    networks = {name: getattr(METHOD, name).clone(remat=True) for name in ("generator", "discriminator")}
    step = jitted(train_step, replace(METHOD, **networks))
    assert_same_step(jitted(train_step)(state, BATCH, Phase()), step(state, BATCH))
    large = jax.tree.map(lambda rows: rows.repeat(16, axis=0), BATCH)
    kept, recomputed = (own.lower(state, large).compile().memory_analysis() for own in (jitted(train_step), step))
    assert recomputed.temp_size_in_bytes < kept.temp_size_in_bytes


def test_the_average_follows_weights_and_statistics_and_leaves_training_alone(state):
    old = state.replace(average=jax.tree.map(np.ones_like, state.trained))
    new = jitted(train_step)(old, BATCH, Phase(average=0.25))[0]
    assert_trees_close(new.average, jax.tree.map(lambda value: 0.75 + 0.25 * value, new.trained), 1e-6)
    assert_trees_close(new.averaging(False), jitted(train_step)(state, BATCH, Phase())[0], 1e-6)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("backbone", [SPEC.backbone, TransformerSpec(8, 2, 2, 8, 2, 1, 2, 4)], ids=["hrnet", "dinov2"])
def test_the_step_lowers_for_accelerators_with_plain_bfloat16_convolutions(platform, backbone):
    plain, head = Arithmetic(bfloat16=True), HeadSpec(width=16, dilations=(1, 2))
    spec = replace(SPEC, backbone=backbone, upsampling="gated", head=head, field_stages=1)
    discriminator = Discriminator(DiscriminatorSpec(HRNETS["micro"], head=head), plain)
    method = replace(METHOD, generator=Generator(spec, COCO, plain), discriminator=discriminator)
    start = initial_state(method, ModelInfo(spec, COCO, (32, 32), SIGMA, "test"), seed=0)
    lowered = jitted(train_step, method).trace(start, BATCH).lower(lowering_platforms=(platform,))
    convolutions = [line for line in lowered.as_text().splitlines() if "stablehlo.convolution" in line]
    assert convolutions and all(line.endswith("bf16>") for line in convolutions)
    assert {leaf.dtype for leaf in jax.tree.leaves(lowered.out_info[0])} == {np.dtype("float32")}


def test_colour_factors_change_brightness_contrast_and_saturation():
    def rgb(*factors):
        images = make_images(replace(METHOD, vary_colour=True), BATCH._replace(colour=np.tile(factors, (4, 1))))
        return 255 * (np.asarray(images) * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406])

    crops = BATCH.crops.astype(float)
    np.testing.assert_allclose(rgb(0.5, 1.0, 1.0), crops / 2, atol=1e-3)
    np.testing.assert_allclose(rgb(1.0, 0.0, 1.0), 0 * crops + crops.mean(axis=(1, 2, 3), keepdims=True), atol=1e-2)
    np.testing.assert_allclose(rgb(1.0, 1.0, 0.0), 0 * crops + crops.mean(axis=3, keepdims=True), atol=1e-3)


def test_erasing_paints_its_rectangle_alone():
    rectangles = np.array([[0.25, 0.5, 0.5, 1], *[[0.3, 0.3, 0.3, 0.3]] * 3], "f")
    expected = np.array(make_images(METHOD, BATCH))
    expected[0, 16:, 8:16] = 0
    np.testing.assert_array_equal(make_images(METHOD, BATCH._replace(erased=rectangles)), expected)


def test_absent_joints_are_pushed_towards_blank_maps_by_their_weight(state):
    images, targets = make_images(METHOD, BATCH), make_targets(METHOD, BATCH)
    maps, _ = METHOD.generator.apply(state.generator_variables, images, True, mutable=True)
    labelled = d(maps.heatmaps[0], targets.heatmaps, targets.joint_weights)
    absent = d(maps.heatmaps[0], 0, 1 - targets.joint_weights)
    method = replace(METHOD, weights=LossWeights(absent_weight=0.25))
    metrics = jitted(generator_step, method)(state.replace(discriminator=None), BATCH)[2]
    assert absent > 0.1 * labelled
    np.testing.assert_allclose(metrics["heatmap_loss"], labelled + absent / 4, rtol=1e-4)


@pytest.mark.parametrize(("rank", "frozen", "tuned"), [(0, 0, "matrix"), (2, 1, "adapter_up")])
def test_a_transformer_trains_in_full_or_through_adapters_on_two_devices(rank, frozen, tuned):
    spec = replace(SPEC, backbone=TransformerSpec(8, 2, 2, 8, rank, frozen, 2, 4), fields="off")
    method = replace(METHOD, generator=Generator(spec, COCO, TUNED), discriminator=None)
    old = initial_state(method, ModelInfo(spec, COCO, (32, 32), SIGMA, "test"), seed=0)
    step = CompiledStep(method, jax.devices()[:2], old, BATCH)
    new = step(step.place(old), BATCH, Phase())[0]
    assert np.abs(new.generator.optimizer_state["backbone"]["encoder"]["tuned"]["each"]["widen"][tuned]).max() > 0
    assert (old.base is None) == (rank == 0)
    jax.tree.map(np.testing.assert_array_equal, new.base, old.base)
