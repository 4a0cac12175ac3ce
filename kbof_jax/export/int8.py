"""Static int8 quantisation of a graph's convolutions and matrix products, in ONNX's QDQ form."""

from collections.abc import Iterable, Mapping

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto

from kbof_jax.export.editing import Editor
from kbof_jax.export.graph import number
from kbof_jax.export.runtimes import Form, OnnxRuntime

# The least, greatest and mean value of a tensor, named as in "Conv_2 input". A matrix product has them by channel.
Ranges = dict[str, np.ndarray]

_LARGEST_WEIGHT = 63  # with all 8 bits, x86 processors without VNNI overflow as they add pairs of products
_SMOOTHING = 0.7  # how far a transformer's uneven channels are levelled, at the cost of its weights' precision
_LEAST_CHANNELS = 8
_TINY = 1e-6


def measure_ranges(model: ModelProto, examples: Iterable[Mapping[str, np.ndarray]]) -> Ranges:
    """What the layers read and write, over some typical inputs."""
    editor = Editor(model, "probe_")
    editor.nodes += model.graph.node
    probes = {}
    for key, tensor in _rounded_tensors(editor).items():
        axes = range(4 if key.startswith("Conv") else 2)
        probes[key] = [editor.add(f"Reduce{kind}", tensor, axes, keepdims=0) for kind in ("Min", "Max", "Mean")]
    probing = editor.finish([ValueInfoProto(name=name) for names in probes.values() for name in names])
    run = OnnxRuntime().load(probing.SerializeToString(), Form())
    seen = [run(**example) for example in examples]

    def summarise(names: list[str]) -> np.ndarray:
        low, high, mean = (np.array([own[name] for own in seen]) for name in names)
        if low.ndim == 1:  # a whole map has so many values that its rarest are better clipped
            return np.array([low.mean(), high.mean(), mean.mean()])
        return np.array([low.min(axis=0), high.max(axis=0), mean.mean(axis=0)])

    return {key: summarise(names) for key, names in probes.items()}


def quantise(model: ModelProto, ranges: Ranges) -> ModelProto:
    """A copy in which the layers that have ranges compute in int8."""
    editor = Editor(model, "int8_")
    wanted = {tensor: ranges[key] for key, tensor in _rounded_tensors(editor).items() if key in ranges}
    rounded: dict[str, str] = {}
    replaced: set[str] = set()
    for node in model.graph.node:
        if node.name in replaced:
            continue
        if f"{node.name} input" in ranges and node.op_type == "MatMul":
            readers = [reader for reader in editor.readers[node.input[0]] if f"{reader.name} input" in ranges]
            replaced |= _products(editor, readers, *wanted[node.input[0]])
        elif f"{node.name} input" in ranges:
            kernel = _weights(editor, editor.array(node.input[1]), axis=0)[0]
            editor.copy(node, _rounded_map(editor, node.input[0], wanted, rounded), kernel)
        elif node.op_type in ("Add", "Resize"):  # then a runtime can keep a whole residual block in integers
            maps = [name for name in node.input if name in wanted and wanted[name].ndim == 1]
            editor.copy(node, *(_rounded_map(editor, x, wanted, rounded) if x in maps else x for x in node.input))
        else:
            editor.copy(node)
    return editor.finish(model.graph.output)


def is_quantised(model: ModelProto) -> bool:
    return any(node.op_type.lower().endswith("quantizelinear") for node in model.graph.node)


def _rounded_tensors(editor: Editor) -> dict[str, str]:
    """Layers that make an output stay exact, and so do those with too few channels to gain."""
    tensors, last = {}, _last_layers(editor)
    for node in editor.model.graph.node:
        if node.name in last:
            continue
        if editor.bias_of(node):
            tensors[f"{node.name} input"] = node.input[0]
        elif node.op_type == "Conv" and editor.constants[node.input[1]].dims[1] >= _LEAST_CHANNELS:
            tensors[f"{node.name} input"] = node.input[0]
            tensors[f"{node.name} output"] = (editor.only_reader(node.output[0], "Relu") or node).output[0]
    return tensors


def _last_layers(editor: Editor) -> set[str]:
    bare, layers = {output.name for output in editor.model.graph.output}, set()
    for node in reversed(editor.model.graph.node):
        if not bare.isdisjoint(node.output):
            if node.op_type in ("Conv", "MatMul"):
                layers.add(node.name)
            else:
                bare.update(node.input)
    return layers


def _rounded_map(editor: Editor, name: str, ranges: Ranges, done: dict[str, str]) -> str:
    if name not in done:
        low, high, _ = ranges[name]
        step, zero = (high / 255, np.uint8(0)) if low >= 0 else (max(high, -low) / 127, np.int8(0))
        done[name] = _through_integers(editor, name, max(step, _TINY), zero)
    return done[name]


def _products(
    editor: Editor, readers: list[NodeProto], low: np.ndarray, high: np.ndarray, mean: np.ndarray
) -> set[str]:
    """Replace linear layers that read one tensor, and name the nodes replaced.

    Each channel gets a step and an offset of its own, which the matrix and the bias undo. The bias also takes up the
    rounded matrix's error at the mean input.
    """
    x, layers = readers[0].input[0], [(node, bias) for node in readers if (bias := editor.bias_of(node))]
    matrices = [editor.array(node.input[1]) for node, _ in layers]
    reach, weight = np.maximum(high - low, _TINY), np.maximum(np.abs(np.hstack(matrices)).max(axis=1), _TINY)
    steps = reach**_SMOOTHING / weight ** (1 - _SMOOTHING)
    steps *= (reach / steps).max() / 255
    offsets = 127.5 - (low + high) / 2 / steps
    levelled = editor.add("Add", editor.add("Mul", x, 1 / steps[None, None]), offsets[None, None])
    whole = _through_integers(editor, levelled, 1, np.uint8(0))
    for (node, bias), matrix in zip(layers, matrices, strict=True):
        stored, values = _weights(editor, matrix * steps[:, None], axis=1)
        correction = mean @ matrix - (mean / steps + offsets) @ values
        editor.linear(node.name, whole, stored, editor.array(bias.input[1]) + correction, bias.output[0])
    return {node.name for layer in layers for node in layer}


def _weights(editor: Editor, weights: np.ndarray, axis: int) -> tuple[str, np.ndarray]:
    """With a step for each output channel: the tensor's name, and the values that it then has."""
    others = tuple(own for own in range(weights.ndim) if own != axis)
    steps = np.maximum(np.abs(weights).max(axis=others, keepdims=True), _TINY) / _LARGEST_WEIGHT
    whole = np.round(weights / steps).astype(np.int8)
    return editor.add("DequantizeLinear", whole, steps.ravel(), np.zeros(steps.size, np.int8), axis=axis), whole * steps


def _through_integers(editor: Editor, x: str, step: float, zero: np.integer) -> str:
    grid = editor.named(number(step)), editor.named(np.array(zero))
    return editor.add("DequantizeLinear", editor.add("QuantizeLinear", x, *grid), *grid)
