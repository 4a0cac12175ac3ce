"""The ONNX operators that stand for each JAX primitive that our networks and decoders use.

A rule takes the graph, the equation and its inputs. It refuses the variants that it does not cover.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from kbof_jax.export.graph import Graph, Value, number

Rule = Callable[..., Value | list[Value]]

_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_ONE_TO_ONE = {
    **{name: name.capitalize() for name in ("abs", "add", "and", "div", "exp", "floor", "log", "max", "min", "mul")},
    **{name: name.capitalize() for name in ("neg", "not", "or", "sign", "sin", "sqrt", "sub")},
    **{"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"},
    **{"logistic": "Sigmoid", "stop_gradient": "Identity"},
}


def _same(operator: str, **attributes: Any) -> Rule:
    return lambda graph, _, *inputs: graph.add(operator, *inputs, **attributes)


def _reduction(operator: str) -> Rule:
    return lambda graph, equation, x: graph.add(operator, x, equation.params["axes"], keepdims=0)


def _require(condition: bool, equation: JaxprEqn) -> None:
    if not condition:
        raise NotImplementedError(f"This form of {equation.primitive} cannot be exported: {equation.params}")


def _shapes(equation: JaxprEqn) -> list[tuple]:
    """Those of the inputs, then that of the result."""
    return [variable.aval.shape for variable in (*equation.invars, equation.outvars[0])]  # type: ignore[attr-defined]


def _reshape(graph: Graph, equation: JaxprEqn, x: Value, *_: Value) -> Value:
    _require(equation.params.get("dimensions") is None or equation.primitive.name == "squeeze", equation)
    return graph.reshape(x, _shapes(equation)[-1])


def _broadcast(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    before, after = _shapes(equation)
    kept = dict(zip(equation.params["broadcast_dimensions"], before, strict=True))
    spread = tuple(kept.get(axis, 1) for axis in range(len(after)))
    x = graph.reshape(x, spread)
    return x if spread == after else graph.add("Expand", x, graph.sizes(after))


def _iota(graph: Graph, equation: JaxprEqn) -> Value:
    (shape,) = _shapes(equation)
    _require(len(shape) == 1, equation)
    numbers = graph.add("Range", np.array(0, np.int64), graph.reshape(graph.sizes(shape), ()), np.array(1, np.int64))
    return graph.cast(numbers, equation.params["dtype"])


def _convert(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    dtype = equation.params["new_dtype"]
    return x.astype(dtype) if isinstance(x, np.ndarray) else graph.cast(x, dtype)


def _subtract(graph: Graph, _: JaxprEqn, x: Value, y: Value) -> Value:
    return graph.add("Add", x, graph.add("Neg", y))  # a runtime folds a constant sum into a convolution


def _select(graph: Graph, equation: JaxprEqn, which: Value, if_false: Value, if_true: Value) -> Value:
    _require(equation.invars[0].aval.dtype == bool, equation)  # type: ignore[attr-defined]
    return graph.add("Where", which, if_true, if_false)


def _power(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    _require(equation.params["y"] == 2, equation)
    return graph.add("Mul", x, x)


def _slice(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    starts, ends, steps = (equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    return graph.add("Slice", x, starts, graph.sizes(ends), range(len(starts)), steps or [1] * len(starts))


def _split(graph: Graph, equation: JaxprEqn, x: Value) -> list[Value]:
    sizes = equation.params["sizes"]
    return graph.add_several("Split", len(sizes), x, graph.sizes(sizes), axis=equation.params["axis"])


def _top_k(graph: Graph, equation: JaxprEqn, x: Value) -> list[Value]:
    values, indices = graph.add_several("TopK", 2, x, [equation.params["k"]], axis=equation.params["axis"])
    return [values, graph.cast(indices, np.int32)]


def _stack(graph: Graph, equation: JaxprEqn, *inputs: Value) -> Value:
    axis = equation.params["axis"]
    return graph.add("Concat", *(graph.add("Unsqueeze", x, [axis]) for x in inputs), axis=axis)


def _unstack(graph: Graph, equation: JaxprEqn, x: Value) -> list[Value]:
    axis, count = equation.params["axis"], len(equation.outvars)
    return [graph.add("Gather", x, np.array(index, np.int64), axis=axis) for index in range(count)]


def _reverse(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    axes = equation.params["dimensions"]
    return graph.add("Slice", x, [-1] * len(axes), [-(2**31)] * len(axes), axes, [-1] * len(axes))


def _pad(graph: Graph, equation: JaxprEqn, x: Value, value: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    _require(not any(between), equation)
    return graph.add("Pad", x, before + after, value)


def _argmax(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    (axis,) = equation.params["axes"]
    return graph.cast(graph.add("ArgMax", x, axis=axis, keepdims=0), equation.params["index_dtype"])


def _cumulative_sum(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    return graph.add("CumSum", x, np.array(equation.params["axis"]), reverse=equation.params["reverse"])


def _product(graph: Graph, equation: JaxprEqn, a: Value, b: Value) -> Value:
    (summed_a, summed_b), (batch_a, batch_b) = equation.params["dimension_numbers"]
    shape_a, shape_b, result = _shapes(equation)
    if len(shape_b) == 2 and not batch_a and (*summed_a, *summed_b) == (len(shape_a) - 1, 0):
        return graph.add("MatMul", a, b)

    def as_matrices(x: Value, shape: tuple, batch: tuple, rows: list, columns: list) -> Value:
        sides = [math.prod(shape[axis] for axis in axes) for axes in (rows, columns)]
        return graph.reshape(graph.transpose(x, [*batch, *rows, *columns]), [*(shape[i] for i in batch), *sides])

    a = as_matrices(a, shape_a, batch_a, _other_axes(shape_a, *batch_a, *summed_a), summed_a)
    b = as_matrices(b, shape_b, batch_b, summed_b, _other_axes(shape_b, *batch_b, *summed_b))
    return graph.reshape(graph.add("MatMul", a, b), result)


def _convolution(graph: Graph, equation: JaxprEqn, x: Value, kernel: Value) -> Value:
    options = equation.params
    layout = options["dimension_numbers"]
    _require(set(options["lhs_dilation"]) == {options["batch_group_count"]} == {1}, equation)
    y = graph.add(
        "Conv",
        graph.transpose(x, layout.lhs_spec),
        graph.transpose(kernel, layout.rhs_spec),
        strides=options["window_strides"],
        pads=np.transpose(options["padding"]).ravel().tolist(),
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
    )
    return graph.transpose(y, np.argsort(layout.out_spec).tolist())


def _max_pool(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    options = equation.params
    window, strides, padding = (options[name] for name in ("window_dimensions", "window_strides", "padding"))
    _require({*window[::3], *strides[::3], *options["base_dilation"], *options["window_dilation"]} == {1}, equation)
    pads = np.transpose(padding[1:3]).ravel().tolist()
    x = graph.transpose(x, _CHANNELS_FIRST)
    y = graph.add("MaxPool", x, kernel_shape=window[1:3], strides=strides[1:3], pads=pads)
    return graph.transpose(y, _CHANNELS_LAST)


def _gather(graph: Graph, equation: JaxprEqn, x: Value, indices: Value) -> Value:
    """Indices are clipped, as XLA clips them."""
    axes, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    shape, index_shape, result = _shapes(equation)
    indexed = axes.start_index_map
    indices = graph.add("Max", graph.cast(indices, np.int64), np.array(0, np.int64))
    indices = graph.add("Min", indices, graph.sizes([shape[axis] - sizes[axis] for axis in indexed]))
    others = _other_axes(shape, *indexed, *axes.operand_batching_dims)
    _require(all(sizes[axis] == shape[axis] and axis not in axes.collapsed_slice_dims for axis in others), equation)
    if len(index_shape) == 1:  # a slice: JAX writes it so where a size is free
        ends = graph.add("Add", indices, graph.sizes([sizes[axis] for axis in indexed]))
        return graph.reshape(graph.add("Slice", x, indices, ends, indexed), result)

    _require(set(indexed) == set(axes.collapsed_slice_dims), equation)
    index_order = [*axes.start_indices_batching_dims, *_other_axes(index_shape, *axes.start_indices_batching_dims)]
    x = graph.transpose(x, [*axes.operand_batching_dims, *indexed, *others])
    found = graph.add("GatherND", x, graph.transpose(indices, index_order), batch_dims=len(axes.operand_batching_dims))
    places = _other_axes(result, *axes.offset_dims)
    return graph.transpose(found, np.argsort([*(places[i] for i in index_order[:-1]), *axes.offset_dims]).tolist())


def _other_axes(shape: tuple, *axes: int) -> list[int]:
    return [axis for axis in range(len(shape)) if axis not in axes]


def _layer_normalisation(graph: Graph, _: JaxprEqn, x: Value, affine: np.ndarray, epsilon: np.ndarray) -> Value:
    return graph.add("LayerNormalization", x, *affine, epsilon=float(epsilon))


def _attention(graph: Graph, equation: JaxprEqn, queries: Value, keys: Value, values: Value, *bias: Value) -> Value:
    queries, keys, values = (graph.transpose(x, (0, 2, 1, 3)) for x in (queries, keys, values))
    logits = graph.add("Einsum", queries, keys, equation="nhqc,nhkc->nhqk")  # see `einsums_as_products`
    logits = graph.add("Mul", logits, number(_shapes(equation)[0][-1] ** -0.5))
    weights = graph.add("Softmax", graph.add("Add", logits, *bias) if bias else logits, axis=3)
    return graph.transpose(graph.add("MatMul", weights, values), (0, 2, 1, 3))


def _enlargement(operator: Callable[[Graph, Value, int], Value]) -> Rule:
    def rule(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
        before, after = _shapes(equation)
        larger = operator(graph, graph.transpose(x, _CHANNELS_FIRST), after[1] // before[1])
        return graph.transpose(larger, _CHANNELS_LAST)

    return rule


def _repeat_cells(graph: Graph, x: Value, scale: int) -> Value:
    scales = np.array([1, 1, scale, scale], np.float32)
    return graph.add("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


PRIMITIVES: dict[str, Rule] = {name: _same(operator) for name, operator in _ONE_TO_ONE.items()} | {
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, equation, *inputs: graph.add("Concat", *inputs, axis=equation.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": _convert,
    "cumsum": _cumulative_sum,
    "dot_general": _product,
    "gather": _gather,
    "integer_pow": _power,
    "iota": _iota,
    "ne": lambda graph, _, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "pad": _pad,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_window_max": _max_pool,
    "rem": _same("Mod", fmod=1),
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda graph, _, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "squeeze": _reshape,
    "stack": _stack,
    "sub": _subtract,
    "tile": lambda graph, equation, x: graph.add("Tile", x, graph.sizes(equation.params["reps"])),
    "top_k": _top_k,
    "transpose": lambda graph, equation, x: graph.transpose(x, equation.params["permutation"]),
    "unstack": _unstack,
}
# Jitted functions that runtimes have fused kernels for.
FUNCTIONS: dict[str, Rule] = {
    "exact_gelu": _same("Gelu"),
    "layer_normalisation": _layer_normalisation,
    "pixel_shuffle": _enlargement(lambda graph, x, scale: graph.add("DepthToSpace", x, blocksize=scale)),
    "plain_attention": _attention,
    "relu": _same("Relu"),
    "upsample_nearest": _enlargement(_repeat_cells),
}
