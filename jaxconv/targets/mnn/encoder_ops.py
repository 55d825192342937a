"""An encoder's graph. It has only plain operators, which every back end and MNN 3.4 have."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxconv.families.architecture import Norm
from jaxconv.model.encoders.ops import EncoderOps, Sweep, Weight
from jaxconv.model.ops import Function
from jaxconv.targets.mnn.graph import Graph, Value
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import REPEAT
from jaxconv.targets.mnn.ops import apply, norm_parameters


class MnnEncoderOps(EncoderOps):
    def __init__(self, graph: Graph, layout: Layout) -> None:
        self._graph, self._layout = graph, layout
        self._uses: Counter[str] = Counter()

    def constant(self, values: ArrayLike) -> Any:
        return self._graph.constant(np.asarray(values, np.float32))

    def table(self, name: str, *shape: int) -> Any:
        main = {"dims": list(shape), "dataFormat": "NCHW", "external": self._layout.tables[name]}
        return self._graph.add("Const", main, name=self._named(name))

    def apply(self, function: Function, x: Any) -> Any:
        return apply(function, x)

    def product(self, x: Any, weight: Weight) -> Any:
        record = self._layout.records[weight.module]
        name, rows = self._named(weight.module), x.packed(record.columns)
        result = self._graph.add("Convolution", record.convolution(), rows, name=name)
        return result.unpacked(-1, record.rows)

    def normalize(self, x: Any, gain: Weight | None, norm: Norm) -> Any:
        if gain is None:
            return self._graph.add("LayerNorm", norm_parameters(norm), x)
        main = norm_parameters(norm) | {"external": self._layout.norms[gain.module]}
        return self._graph.add("LayerNorm", main, x, name=self._named(gain.module))

    def convolve(self, x: Any, kernel: Weight, sweep: Sweep) -> Any:
        main = self._layout.records[kernel.module].convolution()
        return self._swept(x, main, kernel.shape, sweep, self._named(kernel.module))

    def filter(self, x: Any, channels: int, taps: Sequence[float], stride: int = 1) -> Any:
        main = {"weight": [float(tap) for tap in taps] * channels, "bias": [0.0] * channels}
        sweep = Sweep((1, stride), depthwise=True)
        return self._swept(x, main, (channels, 1, len(taps)), sweep, self._named("filter"))

    def softmax(self, x: Any, axis: int) -> Any:
        return self._graph.add("Softmax", {"axis": axis}, x)

    def concat(self, arrays: Sequence[Any], axis: int) -> Any:
        return self._graph.add("Concat", {"axis": axis}, *arrays) if arrays[1:] else arrays[0]

    def pad(self, x: Any, *widths: tuple[int, int]) -> Any:
        return self._graph.add("Padding", None, x, self._graph.constant(widths))

    def split(self, x: Any, axis: int, size: int) -> Any:
        return x.reshape(*[0] * axis, -1, size)

    def indices(self, x: Any) -> Any:
        return x.indices(0).reshape(-1, 1)

    def floats(self, integers: Any) -> Any:
        return integers.as_float()

    def _swept(
        self, x: Value, main: dict[str, Any], shape: Sequence[int], sweep: Sweep, name: str
    ) -> Value:
        rows, columns, *size = shape
        common = {"outputCount": rows, "inputCount": rows if sweep.depthwise else columns}
        pairs = (1, *size)[-2:], sweep.stride, sweep.padding, sweep.dilation
        for key, (down, across) in zip(("kernel", "stride", "pad", "dilate"), pairs, strict=True):
            common |= {f"{key}Y": down, f"{key}X": across}
        common["group"] = rows if sweep.depthwise else 1
        kind = "ConvolutionDepthwise" if sweep.depthwise else "Convolution"
        result = self._graph.add(kind, main | {"common": common}, x.converted("NC4HW4"), name=name)
        return result.converted("NCHW")

    def _named(self, module: str) -> str:
        self._uses[module] += 1
        return f"{module}{REPEAT}{count}" if (count := self._uses[module]) > 1 else module
