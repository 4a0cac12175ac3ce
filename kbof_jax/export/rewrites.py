"""Forms of a graph that compute the same, or nearly, and run faster."""

import numpy as np
from onnx import ModelProto
from scipy.special import ndtr

from kbof_jax.export.editing import Editor
from kbof_jax.export.graph import Value, number

_GELU_DEGREE, _GELU_REACH = 6, 4.0  # within 0.001 of GELU everywhere


def split_products(model: ModelProto) -> ModelProto:
    """A product that is only split, as into queries, keys and values, runs faster as one for each part."""
    editor, replaced = Editor(model, "split_"), set()
    for node in model.graph.node:
        bias = editor.bias_of(node)
        split = bias and editor.only_reader(bias.output[0], "Split")
        if bias and split and split.attribute[0].i == editor.array(bias.input[1]).ndim - 1:
            ends = editor.array(split.input[1]).cumsum()[:-1]
            matrices, biases = (np.split(editor.array(own.input[1]), ends, axis=-1) for own in (node, bias))
            for index, part in enumerate(zip(matrices, biases, split.output, strict=True)):
                editor.linear(f"{node.name}_{index}", node.input[0], *part)
            replaced |= {bias.name, split.name}
        elif node.name not in replaced:
            editor.copy(node)
    return editor.finish(model.graph.output)


def einsums_as_products(model: ModelProto) -> ModelProto:
    """Attention's queries times its keys, with a last transpose that runtimes fuse into the product.

    Until now it was an Einsum, since simplifying would have merged that transpose with the one before.
    """
    editor = Editor(model, "keys_")
    for node in model.graph.node:
        if node.op_type == "Einsum":
            keys = editor.add("Transpose", node.input[1], perm=(0, 1, 3, 2))
            editor.add("MatMul", node.input[0], keys, name=node.output[0])
        else:
            editor.copy(node)
    return editor.finish(model.graph.output)


def int8_products_as_convolutions(model: ModelProto) -> ModelProto:
    """With AVX2 alone, OpenVINO's int8 product is no faster than its float32 one. Its convolution is twice as fast."""
    editor, replaced = Editor(model, "pointwise_"), set()
    rounded = {node.output[0]: node for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for node in model.graph.node:
        matrix = rounded.get(node.input[1]) if node.op_type == "MatMul" else None
        if matrix and (bias := editor.only_reader(node.output[0], "Add")):
            whole = editor.array(matrix.input[0]).T[..., None]
            kernel = editor.add("DequantizeLinear", whole, *matrix.input[1:], axis=0)
            channels_first = editor.transpose(node.input[0], (0, 2, 1))
            y = editor.add("Conv", channels_first, kernel, editor.array(bias.input[1]).ravel())
            editor.add("Transpose", y, perm=(0, 2, 1), name=bias.output[0])
            replaced.add(bias.name)
        elif node.name not in replaced:
            editor.copy(node)
    return editor.finish(model.graph.output)


def polynomial_gelu(model: ModelProto) -> ModelProto:
    """x clip(1/2 + x P(x^2), 0, 1), which OpenVINO fuses into one short loop. Its own GELU costs twice a product."""
    x = np.linspace(0, _GELU_REACH, 200)[1:]
    highest, *lower = np.polyfit(x**2, (ndtr(x) - 0.5) / x, _GELU_DEGREE, w=x**2)
    editor = Editor(model, "gelu_")

    def step(value: Value, factor: Value, term: float) -> str:
        return editor.add("Add", editor.add("Mul", factor, value), number(term))

    for node in model.graph.node:
        if node.op_type != "Gelu":
            editor.copy(node)
            continue
        square, polynomial = editor.add("Mul", node.input[0], node.input[0]), number(highest)
        for coefficient in lower:
            polynomial = step(polynomial, square, coefficient)
        share = editor.add("Clip", step(polynomial, node.input[0], 0.5), number(0), number(1))
        editor.add("Mul", node.input[0], share, name=node.output[0])
    return editor.finish(model.graph.output)
