"""A small way to write ONNX graphs as formulas."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

_OPSET, _IR_VERSION = 18, 9  # old enough for the runtimes of other languages


class Value:
    """The output of a node. A Python float beside it becomes float32, and an int or a list of them int64."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __add__(self, other: Any) -> Value:
        return self.graph.Add(self, other)

    def __sub__(self, other: Any) -> Value:
        return self.graph.Sub(self, other)

    def __mul__(self, other: Any) -> Value:
        return self.graph.Mul(self, other)

    def __truediv__(self, other: Any) -> Value:
        return self.graph.Div(self, other)

    def __matmul__(self, other: Any) -> Value:
        return self.graph.MatMul(self, other)

    def __getitem__(self, rows: slice) -> Value:
        return self.graph.Slice(self, [rows.start or 0], [2**62 if rows.stop is None else rows.stop])

    @property
    def T(self) -> Value:
        return self.graph.Transpose(self)

    def float(self) -> Value:
        return self.graph.Cast(self, to=TensorProto.FLOAT)

    def column(self) -> Value:
        return self.graph.Reshape(self, [-1, 1])

    def sum(self, *axes: int) -> Value:
        """The summed axes stay, with a length of 1."""
        return self.graph.ReduceSum(self, list(axes))


class Graph:
    """`graph.Relu(x)` adds that operator's node, with keywords as its attributes."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def add(*inputs: Any, **attributes: Any) -> Value:
            names, output = [self.value(each).name for each in inputs], f"{operator}_{len(self._nodes)}"
            self._nodes.append(helper.make_node(operator, names, [output], **attributes))
            return Value(self, output)

        return add

    def value(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        array = np.asarray(given.numpy(force=True) if isinstance(given, Tensor) else given)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return Value(self, self._constants[-1].name)

    def input(self, name: str) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["events"]))
        return Value(self, name)

    def through(self, layer: nn.Module, values: Value) -> Value:
        if isinstance(layer, nn.Sequential):
            for part in layer:
                values = self.through(part, values)
            return values
        if isinstance(layer, nn.Linear):
            return values @ layer.weight.T if layer.bias is None else values @ layer.weight.T + layer.bias
        return {nn.ReLU: self.Relu, nn.Identity: self.Identity}[type(layer)](values)

    def beside(self, *columns: Value) -> Value:
        return self.Concat(*columns, axis=1)

    def model(self, name: str, output: Value, length: int) -> ModelProto:
        nodes = [*self._nodes, helper.make_node("Identity", [output.name], [name])]
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, [length])
        graph = helper.make_graph(nodes, "nextitem", self._inputs, [result], self._constants)
        return helper.make_model(
            graph, producer_name="nextitem", ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)]
        )
