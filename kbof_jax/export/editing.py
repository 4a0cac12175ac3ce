"""Making one ONNX graph from another."""

from collections import defaultdict

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from kbof_jax.export.graph import Graph, Value


class Editor(Graph):
    """A graph with the inputs and constants of `model`, whose nodes are copied over or replaced, in order."""

    def __init__(self, model: ModelProto, prefix: str) -> None:
        super().__init__(prefix)
        self.model, self.inputs = model, list(model.graph.input)
        self.constants = {constant.name: constant for constant in model.graph.initializer}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self.readers[name].append(node)

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])

    def only_reader(self, name: str, operator: str) -> NodeProto | None:
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and readers[0].op_type == operator else None

    def bias_of(self, node: NodeProto) -> NodeProto | None:
        """Where the node is a product with a constant matrix, the one that adds a constant to it."""
        is_linear = node.op_type == "MatMul" and node.input[1] in self.constants
        bias = self.only_reader(node.output[0], "Add") if is_linear else None
        return bias if bias and bias.input[1] in self.constants else None

    def copy(self, node: NodeProto, *inputs: Value) -> None:
        """With other first inputs, if any are given."""
        copied = NodeProto()
        copied.CopyFrom(node)
        copied.input[: len(inputs)] = [self.named(x) for x in inputs]
        self.nodes.append(copied)

    def linear(self, name: str, x: Value, matrix: Value, bias: np.ndarray, result: str) -> None:
        self.add("Add", self.add("MatMul", x, matrix, name=name), bias, name=result)
