import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

from kbof_jax.export.int8 import is_quantised, measure_ranges, quantise
from kbof_jax.export.rewrites import int8_products_as_convolutions, polynomial_gelu
from kbof_jax.export.runtimes import Form, OnnxRuntime
from kbof_jax.export.translate import translate
from kbof_jax.models.linear import exact_gelu

(BATCH,) = jax.export.symbolic_shape("batch")
RANDOM = np.random.default_rng(0)
KERNEL, MATRIX = RANDOM.normal(size=(3, 3, 8, 8)).astype("f") / 8, RANDOM.normal(size=(8, 8)).astype("f") / 3


def convolve(x, stride=1, padding=((1, 1), (1, 1))):
    return jax.lax.conv_general_dilated(x, KERNEL, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def graph_of(function, *shape):
    return translate(lambda x: {"y": function(x)}, x=jax.ShapeDtypeStruct((BATCH, *shape), np.float32))


def run(graph, x):
    return OnnxRuntime().load(graph.SerializeToString(), Form())(x=x)["y"]


FUNCTIONS = {
    "uneven padding": lambda x: convolve(x, 2, ((0, 1), (2, 0))),
    "a batched product": lambda x: jnp.einsum("nhwc,nhvc->nvhw", x, x[:, :, :2] + 1),
    "reversal and steps": lambda x: x[:, ::-1, 1::2],
    "indices past the end": lambda x: jnp.take_along_axis(x, (9 * x[..., :3]).astype(int), axis=3, mode="clip"),
    "the highest": lambda x: x.argmax(axis=2) % 3 + x.max(axis=2),
    "the highest three": lambda x: sum(jax.lax.top_k(x, 3)),
    "a loop": lambda x: jax.lax.scan(lambda y, matrix: (jnp.sin(y @ matrix), None), x, np.stack([MATRIX, -MATRIX.T]))[
        0
    ],
    "a choice": lambda x: jnp.where(x != x.max(axis=1, keepdims=True), x.cumsum(axis=2), 7.0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_graph_computes_what_jax_does_at_any_batch(name):
    graph = graph_of(FUNCTIONS[name], 5, 6, 8)
    for batch in (1, 3):
        x = np.random.default_rng(batch).uniform(0, 1, (batch, 5, 6, 8)).astype("f")
        np.testing.assert_allclose(run(graph, x), FUNCTIONS[name](jnp.asarray(x)), atol=1e-5)


def test_what_has_no_rule_is_refused():
    with pytest.raises(NotImplementedError, match="sort"):
        graph_of(jnp.sort, 4)


def test_the_polynomial_is_within_a_thousandth_of_gelu():
    x = np.concatenate([np.linspace(-8, 8, 998), [-1e4, 1e4]]).astype("f")[None]
    graph = polynomial_gelu(graph_of(exact_gelu, 1000))
    assert "Gelu" not in {node.op_type for node in graph.graph.node}
    np.testing.assert_allclose(run(graph, x), x * ndtr(x), atol=1e-3)


@pytest.mark.parametrize("layer", ["convolution", "product"])
def test_int8_stays_close_even_where_one_channel_dwarfs_the_rest(layer):
    if layer == "product":
        scales, shape = np.array([100, *[1] * 7], "f"), (40, 8)
        graph = graph_of(lambda x: jnp.sin(x @ (MATRIX / scales[:, None]) + MATRIX[0]) @ MATRIX, *shape)
    else:
        scales, shape = np.float32(1), (9, 9, 8)
        graph = graph_of(lambda x: convolve(jax.nn.relu(convolve(x))), *shape)
    seen, unseen = np.random.default_rng(1).uniform(-1, 1, (2, 16, *shape)).astype("f") * scales
    rounded = quantise(graph, measure_ranges(graph, [{"x": x[None]} for x in seen]))
    assert is_quantised(rounded) and not is_quantised(graph)
    exact = run(graph, unseen)
    assert 0 < (run(rounded, unseen) - exact).std() < 0.06 * exact.std()


def test_int8_products_keep_their_values_as_convolutions_and_an_output_layer_stays_exact():
    def two_readers(x):
        return jnp.sin(x @ MATRIX + MATRIX[0]) @ MATRIX + (x @ MATRIX.T + MATRIX[1])

    graph, x = graph_of(two_readers, 40, 8), np.random.default_rng(1).uniform(-1, 1, (4, 40, 8)).astype("f")
    rounded = quantise(graph, measure_ranges(graph, [{"x": x}]))
    rewritten = int8_products_as_convolutions(rounded)
    kinds = [node.op_type for node in rewritten.graph.node]
    assert (kinds.count("Conv"), kinds.count("MatMul")) == (1, 2)
    np.testing.assert_allclose(run(rewritten, x), run(rounded, x), atol=1e-3)
