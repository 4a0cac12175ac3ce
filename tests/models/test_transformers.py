from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kbof_jax.core.skeleton import COCO
from kbof_jax.models.arithmetic import Arithmetic
from kbof_jax.models.attention import attend
from kbof_jax.models.detr import Detr, DetrSpec
from kbof_jax.models.dinov2 import Dinov2
from kbof_jax.models.fixed_weights import as_variables, fix_weights, without_adapters
from kbof_jax.models.generator import Generator, normalise_pixels
from kbof_jax.models.initial import initial_variables
from kbof_jax.models.layers import Mode
from kbof_jax.models.linear import gelu, layer_norm, multiply_adapted
from kbof_jax.models.specs import TRANSFORMERS, GeneratorSpec, HeadSpec, TransformerSpec
from kbof_jax.weights import hub
from kbof_jax.weights.detr import convert_detr
from kbof_jax.weights.dinov2 import convert_dinov2
from kbof_jax.weights.torch_layers import fill
from tests.helpers import assert_trees_close, astronaut, reference

TUNED = Arithmetic(tuned_for_cpu=True)
EVERY_ARITHMETIC = pytest.mark.parametrize(
    ("arithmetic", "tolerance"),
    [(Arithmetic(), 1e-5), (TUNED, 1e-5), (Arithmetic(True, True), 0.02), (Arithmetic(True), 0.02)],
)


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def assert_same_with_gradients(function, formula, arguments, tolerance):
    def with_gradients(f):
        value, pull_back = jax.vjp(lambda *a: f(*a).astype(jnp.float32), *arguments)
        return value, *pull_back(jnp.cos(jnp.arange(value.size, dtype=jnp.float32)).reshape(value.shape))

    for ours, truth in zip(*(jax.jit(with_gradients, static_argnums=0)(f) for f in (function, formula)), strict=True):
        assert_trees_close(ours, truth, tolerance)


@EVERY_ARITHMETIC
def test_attention_is_the_formula_and_ignores_padding(arithmetic, tolerance):
    def formula(q, k, v):
        q, k, v = q.reshape(2, 5, 3, 4), k[:, :6].reshape(2, 6, 3, 4), v[:, :6].reshape(2, 6, 3, 4)
        weights = jax.nn.softmax(jnp.einsum("nqhc,nkhc->nhqk", q, k) / 2)
        return jnp.einsum("nhqk,nkhc->nqhc", weights, v).reshape(2, 5, 12)

    real = np.tile(np.arange(7) < 6, (2, 1))
    arguments = normal((2, 5, 12), (2, 7, 12), (2, 7, 12))
    assert_same_with_gradients(lambda *qkv: attend(*qkv, 3, arithmetic, real), formula, arguments, tolerance)


@EVERY_ARITHMETIC
def test_a_layer_with_an_adapter_is_the_formula(arithmetic, tolerance):
    def layer(x, affine, matrix, down, up):
        return gelu(multiply_adapted(layer_norm(x, affine, 1e-6, arithmetic), matrix, down, up, arithmetic), arithmetic)

    def formula(x, affine, matrix, down, up):
        x = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-6) * affine[0] + affine[1]
        return jax.nn.gelu(x @ (jax.lax.stop_gradient(matrix) + down @ up), approximate=False)

    arguments = [0.5 * array for array in normal((2, 5, 8), (2, 8), (8, 6), (8, 3), (3, 6))]
    assert_same_with_gradients(layer, formula, arguments, tolerance)


def test_fixed_weights_predict_as_the_adapters_do():
    backbone = TransformerSpec(16, 3, 2, patch=4, adapter_rank=2, frozen_blocks=1, neck_scale=3, neck_width=4)
    spec, (images,) = GeneratorSpec(backbone, head=HeadSpec("off")), normal((2, 16, 8, 3))
    random = np.random.default_rng(0)
    variables = initial_variables(Generator(spec, COCO), random, jax.ShapeDtypeStruct(images.shape, "f4"))
    assert set(variables["params"]["backbone"]["encoder"]["tuned"]["each"]["qkv"]) == {"adapter_down", "adapter_up"}
    variables["params"] = jax.tree.map(lambda x: x + random.standard_normal(x.shape, "f"), variables["params"])
    truth = jax.jit(Generator(spec, COCO).apply)(variables, images)
    assert truth.heatmaps[0].shape == (2, 12, 6, 17)
    fixed = as_variables(fix_weights(variables, TUNED))
    assert_trees_close(jax.jit(Generator(without_adapters(spec), COCO, TUNED).apply)(fixed, images), truth, 1e-4)


@pytest.mark.parametrize(("arithmetic", "rank", "frozen"), [(Arithmetic(), 0, 0), (TUNED, 4, 3)])
def test_dinov2_matches_transformers(dinov2_weights, arithmetic, rank, frozen):
    spec = replace(TRANSFORMERS["dinov2_small"], adapter_rank=rank, frozen_blocks=frozen)
    module, images = Dinov2(Mode(arithmetic), spec), normalise_pixels(astronaut()[None, :224, 140:308])
    variables = initial_variables(module, np.random.default_rng(0), jax.ShapeDtypeStruct(images.shape, "f4"))
    variables = fill(variables, convert_dinov2(hub.read(dinov2_weights), spec, (224, 168)), "the hub's")
    assert_trees_close(jax.jit(module.apply)(variables, images)[0][0, ::4], reference("dinov2_tokens"), 1e-4)


def test_detr_matches_transformers(detr_weights):
    variables, apply = convert_detr(hub.read(detr_weights), DetrSpec()), jax.jit(Detr(TUNED).apply)
    for name, width in (("detr", 512), ("padded_detr", 384)):
        real = np.tile(np.arange(512) < width, (1, 512, 1))
        logits, boxes = apply(variables, normalise_pixels(astronaut()[None]) * real[..., None], real[:, ::32, ::32])
        assert reference(f"{name}_person").max() > 0.99
        np.testing.assert_allclose(jax.nn.softmax(logits[0])[:, 1], reference(f"{name}_person"), atol=1e-3)
        np.testing.assert_allclose(boxes[0], reference(f"{name}_boxes"), atol=1e-3)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_detector_lowers_for_accelerators(platform):
    plain, images, real = Arithmetic(bfloat16=True), np.zeros((1, 64, 64, 3), "f"), np.ones((1, 2, 2), bool)
    module = Detr(plain, DetrSpec((2, 1, 1, 2), 4, 8, 8, 2, 2, 3, 5))
    weights = fix_weights(initial_variables(module, np.random.default_rng(0), images, real), plain)
    lowered = jax.jit(module.apply).trace(as_variables(weights), images, real).lower(lowering_platforms=(platform,))
    assert [(out.shape, out.dtype) for out in lowered.out_info] == [((1, 3, 5), "f"), ((1, 3, 4), "f")]
