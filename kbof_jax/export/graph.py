"""An ONNX graph, built node by node."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, _IR_VERSION = 20, 9  # the first with GELU

Value = str | np.ndarray  # a tensor's name, or a constant


class Graph:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self.inputs: list[onnx.ValueInfoProto] = []
        self._counts: Counter[str] = Counter()
        self._free_sizes: dict[str, tuple[str, int, int]] = {}  # the input and axis that show each, and its factor

    def input(self, name: str, shape: Sequence[Any], dtype: Any) -> str:
        """A size is a number, or one of JAX's symbolic dimensions, perhaps times a number."""
        self.inputs.append(describe_tensor(name, shape, dtype))
        for axis, size in enumerate(shape):
            factor, symbols = _factors(size)
            for symbol in symbols:
                self._free_sizes.setdefault(symbol, (name, axis, factor))
        return name

    def add(self, operator: str, *inputs: Value | Sequence[int], name: str = "", **attributes: Any) -> str:
        """Add a node and name its result. A list of numbers is taken as axes or sizes."""
        name = name or self._new_name(operator)
        self.nodes.append(helper.make_node(operator, [self.named(x) for x in inputs], [name], name, **attributes))
        return name

    def add_several(
        self, operator: str, results: int, *inputs: Value | Sequence[int], **attributes: Any
    ) -> list[Value]:
        names = [self._new_name(operator) for _ in range(results)]
        self.nodes.append(helper.make_node(operator, [self.named(x) for x in inputs], names, names[0], **attributes))
        return list(names)

    def cast(self, x: Value, dtype: Any) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = [int(axis) for axis in order]
        if order == sorted(order):
            return x
        return x.transpose(order) if isinstance(x, np.ndarray) else self.add("Transpose", x, perm=order)

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        free = [bool(_factors(size)[1]) for size in shape]
        if sum(free) == 1:  # runtimes optimise more round a constant shape
            shape = [-1 if is_free else size for size, is_free in zip(shape, free, strict=True)]
        return self.add("Reshape", x, self.sizes(shape))

    def sizes(self, shape: Sequence[Any]) -> Value:
        """A vector of the sizes, read from the inputs where they are free."""
        if not any(_factors(size)[1] for size in shape):
            return np.array(shape, np.int64)
        return self.add("Concat", *map(self._size, shape), axis=0)

    def finish(self, outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        read = {name for node in self.nodes for name in node.input}
        constants = [constant for name, constant in self.constants.items() if name in read]
        graph = helper.make_graph(self.nodes, "kbof", self.inputs, outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="kbof-jax")

    def _size(self, size: Any) -> Value:
        factor, symbols = _factors(size)
        product: Value = np.array([factor], np.int64)
        for name, axis, unit in map(self._free_sizes.__getitem__, symbols):
            product = self.add(
                "Mul", product, self.add("Div", self.add("Shape", name, start=axis, end=axis + 1), [unit])
            )
        return product

    def _new_name(self, kind: str) -> str:
        """Each kind counts for itself, so that a layer keeps its name under every version of JAX."""
        self._counts[kind] += 1
        return f"{self._prefix}{kind}_{self._counts[kind]}"

    def named(self, x: Value | Sequence[int]) -> str:
        if isinstance(x, str):
            return x
        name = self._new_name("constant")
        self.constants[name] = numpy_helper.from_array(x if isinstance(x, np.ndarray) else np.array(x, np.int64), name)
        return name


def number(value: float) -> Value:
    return np.array(value, np.float32)


def describe_tensor(name: str, shape: Sequence[Any], dtype: Any) -> onnx.ValueInfoProto:
    sizes = [str(size) if _factors(size)[1] else int(size) for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)


def _factors(size: Any) -> tuple[int, list[str]]:
    """JAX prints a size such as 32 times rows times columns as `32*columns*rows`."""
    first, *rest = str(size).split("*")
    factor, symbols = (int(first), rest) if first.lstrip("-").isdigit() else (1, [first, *rest])
    if not all(symbol.isidentifier() for symbol in symbols):
        raise NotImplementedError(f"The size {size} is no product, so it cannot be exported.")
    return factor, symbols
