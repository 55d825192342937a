"""Recording MNN operators. Repeated ones are merged, and unused ones are left out."""

import builtins
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

_PARAMETERS = {
    "Attention": "AttentionParam",
    "Cast": "CastParam",
    "Concat": "Axis",
    "Const": "Blob",
    "ConvertTensor": "TensorConvertInfo",
    "Convolution": "Convolution2D",
    "ConvolutionDepthwise": "Convolution2D",
    "MoE": "Extra",
    "Reduction": "ReductionParam",
    "ReLU": "Relu",
    "RoPE": "RoPEParam",
    "Softmax": "Axis",
    "StridedSlice": "StridedSliceParam",
}
_SILU = {"opType": "SILU", "T": "DT_FLOAT"}
_END = 2**30


@dataclass(eq=False, slots=True)
class Node:
    type: str
    main: dict[str, Any] | None
    inputs: Sequence["Value"]
    name: str | None
    outputs: int = 1


@dataclass(frozen=True, slots=True)
class Value:
    """One output of an operator."""

    graph: "Graph"
    node: Node
    slot: int = 0

    def __add__(self, other: "Value | float") -> "Value":
        return self.graph.binary("ADD", self, other)

    def __mul__(self, other: "Value | float") -> "Value":
        if isinstance(other, Value) and other.node.main == _SILU and self.graph.fusing:
            return self.graph.binary("MUL_SILU", self, other.node.inputs[0])
        return self.graph.binary("MUL", self, other)

    def __matmul__(self, other: "Value") -> "Value":
        return self.graph.add("MatMul", {"T": "DT_FLOAT"}, self, other)

    def __getitem__(self, slices: "builtins.slice | tuple[builtins.slice, ...]") -> "Value":
        for axis, part in enumerate(slices if isinstance(slices, tuple) else [slices]):
            if part != builtins.slice(None):
                stop = _END if part.stop is None else part.stop
                self = self.slice(axis, part.start or 0, stop, part.step or 1)
        return self

    def unary(self, operation: str) -> "Value":
        return self.graph.add("UnaryOp", {"opType": operation, "T": "DT_FLOAT"}, self)

    def relu(self) -> "Value":
        return self.graph.add("ReLU", {"slope": 0.0}, self)

    def padded(self, channels: int) -> "Value":
        """With zeros added to the last of four axes."""
        sides = self.graph.constant([[0, 0], [0, 0], [0, 0], [0, channels]])
        return self.graph.add("Padding", None, self, sides)

    def sibling(self) -> "Value":
        """The operator's second output."""
        self.node.outputs = 2
        return Value(self.graph, self.node, 1)

    def reshape(self, *dims: int, name: str | None = None) -> "Value":
        return self.graph.add("Reshape", {"dims": list(dims), "dimType": "NCHW"}, self, name=name)

    def transpose(self, *axes: int) -> "Value":
        return self.graph.add("Permute", {"dims": list(axes)}, self)

    def named(self, name: str) -> "Value":
        self.node.name = name
        return self

    def converted(self, format: str) -> "Value":
        main = {"source": "NC4HW4" if format == "NCHW" else "NCHW", "dest": format}
        return self.graph.add("ConvertTensor", main, self)

    def packed(self, channels: int) -> "Value":
        return self.reshape(-1, channels, 1, 1).converted("NC4HW4")

    def unpacked(self, *dims: int, name: str | None = None) -> "Value":
        return self.converted("NCHW").reshape(*dims, name=name)

    def as_float(self) -> "Value":
        return self.graph.add("Cast", {"srcT": "DT_INT32", "dstT": "DT_FLOAT"}, self)

    def take(self, index: "Value | ArrayLike", axis: int) -> "Value":
        """Slices along an axis. A single index drops that axis."""
        chosen = index if isinstance(index, Value) else self.graph.constant(index)
        return self.graph.add("GatherV2", None, self, chosen, self.graph.constant(axis))

    def indices(self, axis: int) -> "Value":
        """Floats that count along an axis."""
        length, constant = self.graph.add("Shape", None, self).take(axis, 0), self.graph.constant
        return self.graph.add("Range", None, constant(0), length, constant(1)).as_float()

    def mean(self, axis: int, *, keepdims: Literal[True]) -> "Value":
        return self.reduce("MEAN", axis)

    def slice(
        self, axis: int, start: "Value | int", stop: "Value | int" = _END, step: int = 1
    ) -> "Value":
        bounds = (
            bound if isinstance(bound, Value) else self.graph.constant([bound])
            for bound in (start, stop, axis, step)
        )
        return self.graph.add("StridedSlice", {"fromType": 1}, self, *bounds)

    def reduce(self, operation: str, axis: int) -> "Value":
        main = {"operation": operation, "dim": [axis], "keepDims": True}
        return self.graph.add("Reduction", main, self)


class Graph:
    def __init__(self, legacy: bool, name: str = "", *, fusing: bool = True) -> None:
        """A `legacy` graph is for MNN 3.4, which has no fused operators."""
        self.legacy, self.fusing = legacy, fusing and not legacy
        self.name = name
        self.subgraphs: list[dict[str, Any]] = []
        self._nodes: list[Node] = []
        self._unnamed: dict[tuple[Any, ...], Node] = {}

    def add(
        self, type: str, main: dict[str, Any] | None, *inputs: Value, name: str | None = None
    ) -> Value:
        """Record an operator. One with a name is never merged with another."""
        node = Node(type, main, inputs, name)
        known = node if name else self._unnamed.setdefault((type, repr(main), inputs), node)
        if known is node:
            self._nodes.append(node)
        return Value(self, known)

    def input(self, name: str, dims: list[int], dtype: str) -> Value:
        return self.add("Input", {"dims": dims, "dtype": dtype, "dformat": "NCHW"}, name=name)

    def constant(self, values: ArrayLike, name: str | None = None) -> Value:
        array = np.asarray(values)
        if array.dtype.kind == "f":
            data = {"dataType": "DT_FLOAT", "float32s": array.astype(np.float32).ravel().tolist()}
        else:
            data = {"dataType": "DT_INT32", "int32s": array.ravel().tolist()}
        return self.add(
            "Const", {"dims": list(array.shape), "dataFormat": "NCHW", **data}, name=name
        )

    def binary(self, operation: str, left: Value, right: Value | float) -> Value:
        other = right if isinstance(right, Value) else self.constant(float(right))
        return self.add("BinaryOp", {"opType": operation}, left, other)

    def net(self, needed: Sequence[Value], outputs: Sequence[str]) -> dict[str, Any]:
        operators, tensors = self.finish(*needed)
        return {
            "bizCode": "jaxconv",
            "extraInfo": {"version": "3.4.0" if self.legacy else "3.6.1"},
            "sourceType": "ONNX",  # selects ONNX's conventions for axes and broadcasting
            "outputName": list(outputs),
            "tensorName": tensors,
            "oplists": operators,
        } | ({"subgraphs": self.subgraphs} if self.subgraphs else {})

    def subgraph(self, output: Value) -> dict[str, Any]:
        """This graph inside another, from its one input to its last operator."""
        nodes, tensors = self.finish(output)
        ends = {"inputs": [0], "outputs": [len(tensors) - 1]}
        return {"name": self.name, **ends, "tensors": tensors, "nodes": nodes}

    def finish(self, *outputs: Value) -> tuple[list[dict[str, Any]], list[str]]:
        """The operators that `outputs` need, in MNN's JSON form, and the names of their tensors."""
        needed = {output.node for output in outputs}
        for node in reversed(self._nodes):
            if node in needed:
                needed.update(value.node for value in node.inputs)

        operators: list[dict[str, Any]] = []
        tensors: list[str] = []
        first: dict[Node, int] = {}
        for node in filter(needed.__contains__, self._nodes):
            name = node.name or f"{self.name}/{node.type}_{len(operators)}"
            first[node] = len(tensors)
            tensors += [name, *(f"{name}:{slot}" for slot in range(1, node.outputs))]
            operator: dict[str, Any] = {
                "type": node.type,
                "name": name,
                "inputIndexes": [first[value.node] + value.slot for value in node.inputs],
                "outputIndexes": list(range(first[node], len(tensors))),
            }
            # Unless told, a norm takes the last axis of a packed tensor for its channels.
            if node.type == "LayerNorm" and self.fusing:
                operator["defaultDimentionFormat"] = "NC4HW4"
            if node.main is not None:
                operator |= {"main_type": _PARAMETERS.get(node.type, node.type), "main": node.main}
            operators.append(operator)
        return operators, tensors
