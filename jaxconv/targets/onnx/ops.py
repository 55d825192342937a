"""The operations of the forward pass, as ONNX nodes. Values are [batch, tokens, channels]."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Attention, Experts, Norm
from jaxconv.model.model import Model
from jaxconv.model.ops import Function, Ops
from jaxconv.targets.onnx.graph import Graph, Value
from jaxconv.targets.onnx.layout import Layout
from jaxconv.targets.onnx.names import (
    AS_ROWS,
    BIAS,
    GATHER,
    MATMUL,
    PAST,
    PRESENT,
    SCALES,
    WEIGHT,
    ZERO_POINTS,
)

# Not minus infinity, which would make NaN of a padding token that sees nothing.
_HIDDEN = np.float32(-1e30)
_INT8_ACTIVATIONS = 4  # by block. The runtime's other kernels are several times slower.


@dataclass(frozen=True)
class Inputs:
    mask: Value
    positions: list[Value]
    """[batch, tokens] for each axis."""


@dataclass(frozen=True)
class OnnxOps:
    model: Model
    layout: Layout
    graph: Graph
    inputs: Inputs
    layer: int | None = None
    expert: int | None = None

    def constant(self, row: NDArray[np.float32]) -> Value:
        return self.graph.constant(row)

    def positions(self, axis: int) -> Value:
        return self.inputs.positions[axis].as_float().then("Unsqueeze", [2])

    def length(self) -> Value:
        return self.inputs.positions[0].then("ReduceMax", keepdims=0).as_float() + 1

    def apply(self, function: Function, x: Value) -> Value:
        if function == "silu":
            return x * x.then("Sigmoid")
        if function == "gelu_tanh":
            return x.then("Gelu", approximate="tanh")
        return x.then(function.capitalize())

    def embed(self, ids: Value) -> Value:
        owner = self.layout.owners[parts.EMBEDDING]
        scheme, table = self.layout.schemes[owner], self.layout.initializers[owner + WEIGHT]
        if scheme.is_float:
            return self.graph.stored(table).then("Gather", ids).as_float()
        # The same bytes under a second name, as rows.
        shape = (table.shape[0], table.shape[1] * table.shape[2])
        rows = self.graph.stored(replace(table, name=table.name + AS_ROWS, shape=shape))
        return rows.then(
            GATHER,
            ids,
            *self._grids(owner),
            bits=scheme.bits,
            block_size=scheme.block,
        )

    def linear(self, x: Value, module: str) -> Value:
        name = self._name(module)
        if (order := self.model.input_order(name)) is not None:
            x = x.then("Gather", order, axis=-1)
        owner = self.layout.owners[name]
        scheme, (rows, columns) = self.layout.schemes[owner], self.model.weights[name].shape
        if scheme.is_float:
            result = x.then("MatMul", self._floats(owner + WEIGHT).then("Transpose"))
        else:
            result = x.then(
                MATMUL,
                self._stored(owner + WEIGHT),
                *self._grids(owner),
                K=columns,
                N=rows,
                bits=scheme.bits,
                block_size=scheme.block,
                accuracy_level=_INT8_ACTIVATIONS,
            )
        return result + self._stored(name + BIAS) if name in self.model.biases else result

    def norm(self, x: Value, module: str, norm: Norm) -> Value:
        name, operator = self._name(module), "Layer" if norm.centred else "RMS"
        vectors = (self._stored(name + part) for part in (WEIGHT, BIAS)[: 1 + norm.centred])
        return x.then(f"{operator}Normalization", *vectors, epsilon=norm.epsilon)

    def rope(
        self, query: Value, key: Value, cos: Value, sin: Value, attention: Attention
    ) -> tuple[Value, Value]:
        assert attention.rope
        channels = attention.rope.channels
        halves = [angles.then("Slice", [0], [channels // 2], [2]) for angles in (cos, sin)]

        def turn(x: Value, heads: int, module: str) -> Value:
            if attention.head_norm:
                x = self.norm(x.reshape(0, 0, heads, -1), module, attention.head_norm)
                x = x.reshape(0, 0, -1)
            return x.then(
                "RotaryEmbedding", *halves, num_heads=heads, rotary_embedding_dim=channels
            )

        heads, kv_heads = attention.heads, attention.kv_heads
        return turn(query, heads, parts.QUERY_NORM), turn(key, kv_heads, parts.KEY_NORM)

    def attend(self, query: Value, key: Value, value: Value, attention: Attention) -> Value:
        heads, kv_heads, size = attention.heads, attention.kv_heads, attention.head_dim

        def by_head(x: Value) -> Value:
            return x.reshape(0, 0, -1, size).then("Transpose", perm=(0, 2, 1, 3))

        def cached(new: Value, past: str, present: str) -> Value:
            old = self.graph.input(past % self.layer, "float32", ("batch", kv_heads, "past", size))
            joined = old.then("Concat", by_head(new), axis=2, name=present % self.layer)
            self.graph.output(joined, ("batch", kv_heads, "total", size))
            return joined

        keys, values = map(cached, (key, value), PAST, PRESENT)
        # The queries of a group go side by side, so that no key is repeated.
        queries = by_head(query * size**-0.5).reshape(0, kv_heads, -1, size)
        scores = queries.then("MatMul", keys.then("Transpose", perm=(0, 1, 3, 2)))
        if cap := attention.soft_cap:
            scores = (scores * (1 / cap)).then("Tanh") * cap
        shares = (scores + self._bias(attention)).then("Softmax")
        mixed = shares.then("MatMul", values).reshape(0, heads, -1, size)
        return mixed.then("Transpose", perm=(0, 2, 1, 3)).reshape(0, 0, heads * size)

    def experts(
        self, x: Value, scores: Value, experts: Experts, run: Callable[[Ops[Value], Value], Value]
    ) -> Value:
        shares, chosen = self.graph.node("TopK", [scores.then("Softmax"), [experts.chosen]], 2)
        if experts.normalize:
            shares = shares.then("Div", shares.then("ReduceSum", [2]))
        # Each choice has a slot, and each expert runs on the tokens of its slots alone.
        hidden, choices = self.model.architecture.hidden, chosen.reshape(-1)
        tokens, slots, results = x.reshape(-1, hidden), [], []
        for expert in range(experts.count):
            slots.append(choices.then("Equal", expert).then("NonZero").then("Squeeze", [0]))
            rows = tokens.then("Gather", slots[-1].then("Div", experts.chosen))
            results.append(run(replace(self, expert=expert), rows))
        order, outputs = (self.graph.node("Concat", each, axis=0)[0] for each in (slots, results))
        by_slot = outputs.then("ScatterND", order.then("Unsqueeze", [1]), outputs)
        mixed = shares.reshape(-1, 1, experts.chosen).then(
            "MatMul", by_slot.reshape(-1, experts.chosen, hidden)
        )
        return mixed.then("Reshape", x.then("Shape"))

    def _bias(self, attention: Attention) -> Value:
        """What to add to the scores, which are [batch, kv_heads, group * tokens, total]."""
        mask, positions = self.inputs.mask, self.inputs.positions
        total, group = mask.length(1), attention.heads // attention.kv_heads
        past = total.then("Sub", positions[0].length(1))
        indices = past.then("Range", total, 1).then("Tile", [group]).then("Unsqueeze", [1])
        distance = indices.then("Sub", self.graph.constant(0).then("Range", total, 1))
        visible = distance.then("GreaterOrEqual", 0)
        if self.model.architecture.prefix:
            # Tokens of the prefix stand at 0 on the second axis. Earlier tokens are seen anyway.
            padding = past.reshape(1).then("Pad", [1, 2])
            prefix = positions[1].then("Pad", padding).then("Equal", 0)
            visible = visible.then("Or", prefix.then("Unsqueeze", [1, 2]))
        if attention.window:
            visible = visible.then("And", distance.then("Less", attention.window))
        visible = visible.then("And", mask.then("Greater", 0).then("Unsqueeze", [1, 2]))
        bias = visible.then("Where", np.float32(0), _HIDDEN)
        if attention.rope:
            return bias
        slopes = np.array(attention.alibi_slopes(), np.float32).reshape(attention.kv_heads, group)
        members = self.graph.constant(0).then("Range", indices.length(0), 1)
        members = members.then("Div", positions[0].length(1))
        by_row = self.graph.constant(-slopes).then("Gather", members, axis=1).then("Unsqueeze", [2])
        return bias + by_row * distance.as_float()

    def _name(self, module: str) -> str:
        return parts.scoped(module, self.layer, self.expert)

    def _stored(self, name: str) -> Value:
        return self.graph.stored(self.layout.initializers[name])

    def _floats(self, name: str) -> Value:
        is_wide = self.layout.initializers[name].dtype == "float32"
        return self._stored(name) if is_wide else self._stored(name).as_float()

    def _grids(self, owner: str) -> list[Value]:
        zeros = [] if self.layout.schemes[owner].symmetric else [self._stored(owner + ZERO_POINTS)]
        return [self._floats(owner + SCALES), *zeros]
