"""From a JAX function to an ONNX graph, by way of its trace."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, JaxprEqn

from kbof_jax.export.graph import Graph, Value, describe_tensor
from kbof_jax.export.operators import FUNCTIONS, PRIMITIVES
from kbof_jax.export.rewrites import einsums_as_products, split_products
from kbof_jax.export.runtimes import import_onnxruntime


def translate(function: Callable[..., Mapping[str, Any]], **inputs: jax.ShapeDtypeStruct) -> onnx.ModelProto:
    """The function takes these inputs in order, and names its outputs. Arrays that it closes over become constants."""
    graph = Graph()
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs.values())
    results = _follow(graph, traced, [graph.input(name, x.shape, x.dtype) for name, x in inputs.items()])
    for name, result in zip(sorted(outputs), results, strict=True):  # JAX sorts a dict's keys
        graph.add("Identity", result, name=name)
    described = [describe_tensor(name, x.shape, x.dtype) for name, x in outputs.items()]
    return einsums_as_products(split_products(_simplified(graph.finish(described))))


def _follow(graph: Graph, traced: ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(np.asarray, traced.consts), *inputs], strict=True))

    def read(variable: Any) -> Value:
        return np.asarray(variable.val, variable.aval.dtype) if hasattr(variable, "val") else known[variable]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, [read(variable) for variable in equation.invars])
        known.update(zip(equation.outvars, results if isinstance(results, list) else [results], strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(graph: Graph, equation: JaxprEqn, inputs: list[Value]) -> Value | list[Value]:
    name, options = equation.primitive.name, equation.params
    if name == "scan":
        return _unroll(graph, equation, inputs)
    if rule := FUNCTIONS.get(options["name"]) if name == "jit" else PRIMITIVES.get(name):
        return rule(graph, equation, *inputs)
    if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
        return _follow(graph, options.get("jaxpr") or options["call_jaxpr"], inputs)
    raise NotImplementedError(f"JAX's {name} cannot be exported. Add a rule for it to kbof_jax/export/operators.py.")


def _unroll(graph: Graph, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
    """A loop over stacked weights, as `Repeat` makes. Runtimes optimise little inside a loop."""
    body, carried = equation.params["jaxpr"], len(equation.outvars)
    outer: list[Any] = list(equation.invars)
    is_stacked = [a.aval.shape != b.aval.shape for a, b in zip(outer, body.jaxpr.invars, strict=True)]
    first_stacked = is_stacked.index(True)
    fixed, carry = inputs[: first_stacked - carried], inputs[first_stacked - carried : first_stacked]
    for weights in zip(*inputs[first_stacked:], strict=True):
        carry = _follow(graph, body, [*fixed, *carry, *weights])
    return carry


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants computed, normalisation folded into kernels, and transposes cancelled. Operators stay standard."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "simplified.onnx"))
        # Gemm would flatten the tokens, and so hide the attention from runtimes.
        runtime.InferenceSession(model.SerializeToString(), options, disabled_optimizers=["MatMulAddFusion"])
        return onnx.load(options.optimized_model_filepath)
