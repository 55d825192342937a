"""The operations of the forward pass, as MNN's fused operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Attention, Experts, Norm
from jaxconv.model.model import Model
from jaxconv.model.ops import Function, Ops
from jaxconv.targets.mnn.attention import with_alibi, with_soft_cap
from jaxconv.targets.mnn.graph import Graph, Value
from jaxconv.targets.mnn.layout import Layout
from jaxconv.targets.mnn.names import linear_name, norm_name

_UNARY = {"gelu": "GELU_STANDARD", "gelu_tanh": "GELU"}


@dataclass(frozen=True)
class Inputs:
    positions: Sequence[Value]
    """For each axis, floats [1, tokens, 1, 1]."""
    mask: Value
    window_mask: Value


@dataclass(frozen=True)
class MnnOps:
    """Activations are [tokens, channels, 1, 1], packed as NC4HW4, until RoPE splits their heads."""

    model: Model
    layout: Layout
    graph: Graph
    inputs: Inputs
    layer: int | None = None
    expert: int | None = None

    def constant(self, row: NDArray[np.float32]) -> Value:
        return self.graph.constant(row)

    def positions(self, axis: int) -> Value:
        return self.inputs.positions[axis]

    def length(self) -> Value:
        return self.positions(0).reduce("MAXIMUM", 1) + 1

    def apply(self, function: Function, x: Value) -> Value:
        return apply(function, x)

    def linear(self, x: Value, module: str) -> Value:
        module = self._scoped(module)
        if (order := self.model.input_order(module)) is not None:
            x = x.unpacked(-1, len(order)).take(order, axis=1).packed(len(order))
        main = self.layout.records[module].convolution()
        return self.graph.add("Convolution", main, x, name=linear_name(module))

    def norm(self, x: Value, module: str, norm: Norm) -> Value:
        main, name = self._external_norm(module, norm), norm_name(self._scoped(module))
        source = x.node
        # The final norm stays alone, since the runtime can ask for its output by name.
        if source.main == {"opType": "ADD"} and self.layer is not None:
            # Given two inputs, the operator returns their sum and then its norm.
            source.type, source.main, source.name = "LayerNorm", main, name
            return x.sibling()
        return self.graph.add("LayerNorm", main, x, name=name)

    def rope(
        self, query: Value, key: Value, cos: Value, sin: Value, attention: Attention
    ) -> tuple[Value, Value]:
        assert attention.rope
        main: dict[str, Any] = {
            "rope_cut_head_dim": attention.rope.channels,
            "num_head": attention.heads,
            "kv_num_head": attention.kv_heads,
            "head_dim": attention.head_dim,
        }
        if attention.head_norm:
            main["q_norm"] = self._inline_norm(parts.QUERY_NORM, attention.head_norm)
            main["k_norm"] = self._inline_norm(parts.KEY_NORM, attention.head_norm)
        name = f"/layers.{self.layer}/self_attn/FusedRoPE"
        query = self.graph.add("RoPE", main, query, key, cos, sin, name=name)
        return query, query.sibling()

    def attend(self, query: Value, key: Value, value: Value, attention: Attention) -> Value:
        mask = self.inputs.window_mask if attention.window else self.inputs.mask
        name = f"/layers.{self.layer}/self_attn/FusedAttention"
        if attention.rope and not attention.soft_cap:
            return self._plain_attention(query, key, value, mask, attention, name)

        value = value.unpacked(1, -1, attention.kv_heads, attention.head_dim)
        if attention.rope:
            return with_soft_cap(query, key, value, mask, self.positions(0), attention, name)
        query = query.unpacked(1, -1, attention.heads, attention.head_dim)
        key = key.unpacked(1, -1, attention.kv_heads, attention.head_dim)
        return with_alibi(query, key, value, mask, self.positions(0), attention, name)

    def experts(
        self, x: Value, scores: Value, experts: Experts, run: Callable[[Ops[Value], Value], Value]
    ) -> Value:
        graph, hidden = self.graph, self.model.architecture.hidden
        for expert in range(experts.count):
            own = Graph(graph.legacy, f"/expert/{self.layer}_{expert}")
            rows = own.input(f"{own.name}/input", [-1, hidden], "DT_FLOAT")
            result = run(replace(self, graph=own, expert=expert), rows.packed(hidden))
            graph.subgraphs.append(own.subgraph(result.unpacked(-1, hidden)))

        shares = graph.add("Softmax", {"axis": 2}, scores.unpacked(1, -1, experts.count))
        shares = graph.add("TopKV2", {"sorted": True}, shares, graph.constant([experts.chosen]))
        chosen = shares.sibling()
        if experts.normalize:
            shares = graph.binary("REALDIV", shares, shares.reduce("SUM", 2))
        sizes = {"layer_id": self.layer, "num_experts": experts.count, "top_k": experts.chosen}
        main = {"attr": [{"key": key, "i": number} for key, number in sizes.items()]}
        name = f"/layers.{self.layer}/mlp/MoE"
        return graph.add("MoE", main, x.unpacked(-1, hidden), shares, chosen, name=name).packed(
            hidden
        )

    def _plain_attention(
        self, query: Value, key: Value, value: Value, mask: Value, attention: Attention, name: str
    ) -> Value:
        main = {"kv_cache": True, "layer_index": self.layer, "output_c4": True}
        return self.graph.add("Attention", main, query, key, value, mask, name=name)

    def _external_norm(self, module: str, norm: Norm) -> dict[str, Any]:
        return norm_parameters(norm) | {"external": self.layout.norms[self._scoped(module)]}

    def _inline_norm(self, module: str, norm: Norm) -> dict[str, Any]:
        gain, bias = self.model.gain(self._scoped(module)), self.model.bias(self._scoped(module))
        beta = np.zeros_like(gain) if bias is None else bias
        return norm_parameters(norm) | {"gamma": gain.tolist(), "beta": beta.tolist()}

    def _scoped(self, module: str) -> str:
        return parts.scoped(module, self.layer, self.expert)


def apply(function: Function, x: Value) -> Value:
    return x.relu() if function == "relu" else x.unary(_UNARY.get(function, function.upper()))


def norm_parameters(norm: Norm) -> dict[str, Any]:
    return {"axis": [-1], "epsilon": norm.epsilon, "useRMSNorm": not norm.centred}
