"""Recording ONNX nodes. One that has been recorded already is used again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from jaxconv.targets.onnx.layout import Initializer
from jaxconv.targets.onnx.names import DATA_FILE, GATHER, MATMUL
from jaxconv.version import __version__

_OPSETS, _IR_VERSION = {"": 23, "com.microsoft": 1}, 11
_CONTRIBUTED = (MATMUL, GATHER)

Shape = Sequence[int | str]


@dataclass(frozen=True)
class Value:
    graph: "Graph"
    name: str

    def __add__(self, other: "Value | float") -> "Value":
        return self.then("Add", other if isinstance(other, Value) else np.float32(other))

    def __mul__(self, other: "Value | float") -> "Value":
        return self.then("Mul", other if isinstance(other, Value) else np.float32(other))

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.node(operator, [self, *others], **attributes)[0]

    def reshape(self, *shape: int) -> "Value":
        """0 keeps the length of that axis."""
        return self.then("Reshape", shape)

    def as_float(self) -> "Value":
        return self.then("Cast", to=TensorProto.FLOAT)

    def length(self, axis: int) -> "Value":
        """A scalar."""
        return self.then("Shape").then("Gather", axis)


class Graph:
    def __init__(self) -> None:
        self._model = ModelProto(
            ir_version=_IR_VERSION,
            producer_name="jaxconv",
            producer_version=__version__,
            opset_import=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        )
        self._graph = self._model.graph
        self._graph.name = "decoder"
        self._known: dict[Hashable, list[Value]] = {}

    def input(self, name: str, dtype: str, shape: Shape) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, _number(dtype), shape))
        return Value(self, name)

    def output(self, value: Value, shape: Shape) -> None:
        self._graph.output.append(
            helper.make_tensor_value_info(value.name, TensorProto.FLOAT, shape)
        )

    def stored(self, part: Initializer) -> Value:
        if part.name not in self._known:
            self._known[part.name] = [Value(self, part.name)]
            tensor = self._graph.initializer.add(
                name=part.name,
                dims=part.shape,
                data_type=_number(part.dtype),
                data_location=TensorProto.EXTERNAL,
            )
            for key, value in {
                "location": DATA_FILE,
                "offset": part.offset,
                "length": part.size,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
        return self._known[part.name][0]

    def constant(self, values: Any) -> Value:
        array = np.asarray(values)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = [Value(self, f"constant_{len(self._known)}")]
            self._graph.initializer.append(numpy_helper.from_array(array, self._known[key][0].name))
        return self._known[key][0]

    def node(
        self,
        operator: str,
        inputs: Sequence[Any],
        count: int = 1,
        name: str = "",
        **attributes: Any,
    ) -> list[Value]:
        """An input is a value or an array. `name` is the result's."""
        given = [(x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        key = (operator, name, *given, *attributes.items())
        if key not in self._known:
            label = name or f"{operator}_{len(self._known)}"
            outputs = [label, *(f"{label}:{index}" for index in range(1, count))]
            domain = "com.microsoft" if operator in _CONTRIBUTED else None
            node = helper.make_node(operator, given, outputs, label, domain=domain, **attributes)
            self._graph.node.append(node)
            self._known[key] = [Value(self, output) for output in outputs]
        return self._known[key]

    def finish(self) -> bytes:
        return bytes(self._model.SerializeToString())


def _number(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
