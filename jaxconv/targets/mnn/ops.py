"""The operations of the forward pass, as MNN's fused operators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.families.architecture import KEY_NORM, QUERY_NORM, Attention, Norm, layer_scope
from jaxconv.model.model import Model
from jaxconv.model.ops import Function
from jaxconv.targets.mnn.graph import Graph, Value
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import linear_name, norm_name

_UNARY = {"gelu": "GELU_STANDARD", "gelu_tanh": "GELU"}


@dataclass(frozen=True)
class MnnOps:
    model: Model
    layout: Layout
    graph: Graph
    position_ids: Value
    mask: Value
    layer: int | None = None

    def constant(self, row: NDArray[np.float32]) -> Value:
        return self.graph.constant(row)

    def positions(self) -> Value:
        return self.position_ids.as_float().reshape(1, -1, 1, 1)

    def length(self) -> Value:
        return self.positions().reduce("MAXIMUM", 1) + 1

    def apply(self, function: Function, x: Value) -> Value:
        if function == "relu":
            return self.graph.add("ReLU", {"slope": 0.0}, x)
        main = {"opType": _UNARY.get(function, function.upper()), "T": "DT_FLOAT"}
        return self.graph.add("UnaryOp", main, x)

    def linear(self, x: Value, module: str) -> Value:
        module = self._scoped(module)
        main = self.layout.records[module].convolution()
        return self.graph.add("Convolution", main, x, name=linear_name(module))

    def norm(self, x: Value, module: str, norm: Norm) -> Value:
        module = self._scoped(module)
        main = _norm(norm) | {"external": self.layout.norms[module]}
        source = x.node
        # The final norm stays alone, since the runtime can ask for its output by name.
        if source.main == {"opType": "ADD"} and self.layer is not None:
            # Given two inputs, the operator returns their sum and then its norm.
            source.type, source.main, source.name = "LayerNorm", main, norm_name(module)
            return x.sibling()
        return self.graph.add("LayerNorm", main, x, name=norm_name(module))

    def rope(
        self, query: Value, key: Value, cos: Value, sin: Value, attention: Attention
    ) -> tuple[Value, Value]:
        main: dict[str, Any] = {
            "rope_cut_head_dim": attention.rope.channels,
            "num_head": attention.heads,
            "kv_num_head": attention.kv_heads,
            "head_dim": attention.head_dim,
        }
        if attention.head_norm:
            for field, module in (("q_norm", QUERY_NORM), ("k_norm", KEY_NORM)):
                gain = self.model.gain(self._scoped(module))
                main[field] = _norm(attention.head_norm) | {"gamma": gain.tolist()}
        name = f"/layers.{self.layer}/self_attn/FusedRoPE"
        query = self.graph.add("RoPE", main, query, key, cos, sin, name=name)
        return query, query.sibling()

    def attend(self, query: Value, key: Value, value: Value, attention: Attention) -> Value:
        mask = self.mask
        if self.model.architecture.window:
            mask = mask.pick(1 if attention.window else 0, axis=0)
        main = {"kv_cache": True, "layer_index": self.layer, "output_c4": True}
        name = f"/layers.{self.layer}/self_attn/FusedAttention"
        return self.graph.add("Attention", main, query, key, value, mask, name=name)

    def _scoped(self, module: str) -> str:
        return module if self.layer is None else layer_scope(self.layer) + module


def _norm(norm: Norm) -> dict[str, Any]:
    return {"axis": [-1], "epsilon": norm.epsilon, "useRMSNorm": True}
