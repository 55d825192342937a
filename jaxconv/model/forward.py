"""The forward pass of every family. Each implementation of `Ops` runs or records this code."""

import math
from collections.abc import Callable

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Activation, Architecture, Attention, Experts, Layer, Mlp
from jaxconv.model.ops import Applies, Ops, Value
from jaxconv.model.rotary import rotation


def embed(architecture: Architecture, rows: Value) -> Value:
    return _scaled(rows, architecture.embedding_gain)


def decoder_layer(
    ops: Ops[Value], layer: Layer, hidden: Value, keep: Callable[[Value], Value] = lambda x: x
) -> Value:
    """`keep` drops tokens once attention has seen them, which spares the last layer work."""

    def residual(before: Value, normed: Value) -> Value:
        return before if layer.normed_residual is None else _scaled(normed, layer.normed_residual)

    def finish(branch: Value, module: str) -> Value:
        return ops.norm(branch, module, layer.norm) if layer.output_norms else branch

    normed = ops.norm(hidden, parts.ATTENTION_NORM, layer.norm)
    mixed = ops.linear(keep(_attend(ops, layer.attention, normed)), parts.OUTPUT)
    before, normed = keep(hidden), keep(normed)
    hidden = residual(before, normed) + finish(mixed, parts.ATTENTION_OUTPUT_NORM)

    if layer.mlp_input != "attention's input":
        source = before if layer.mlp_input == "layer's input" else hidden
        normed = ops.norm(source, parts.MLP_NORM, layer.norm)
    return residual(hidden, normed) + finish(
        feed_forward(ops, layer.mlp, normed), parts.MLP_OUTPUT_NORM
    )


def logits(ops: Ops[Value], architecture: Architecture, hidden: Value) -> Value:
    return scores(ops, architecture, ops.norm(hidden, parts.FINAL_NORM, architecture.norm))


def scores(ops: Ops[Value], architecture: Architecture, normed: Value) -> Value:
    raw, cap = ops.linear(normed, parts.HEAD), architecture.logit_cap
    return ops.apply("tanh", raw * (1 / cap)) * cap if cap else raw


def _attend(ops: Ops[Value], attention: Attention, x: Value) -> Value:
    query, key, value = (ops.linear(x, name) for name in (parts.QUERY, parts.KEY, parts.VALUE))
    if attention.rope:
        query, key = ops.rope(query, key, *rotation(ops, attention.rope), attention)
    if attention.log_gain_from:
        ratio = ops.apply("log", ops.positions(0) + 1) * (1 / math.log(attention.log_gain_from))
        query = query * (ops.apply("relu", ratio + -1) + 1)
    return ops.attend(_scaled(query, attention.query_gain), key, value, attention)


def feed_forward(ops: Ops[Value], mlp: Mlp | Experts, x: Value) -> Value:
    if isinstance(mlp, Experts):
        routes = ops.linear(x, parts.ROUTER)
        return ops.experts(x, routes, mlp, lambda expert, rows: feed_forward(expert, mlp.mlp, rows))
    inner = activate(ops, mlp.activation, ops.linear(x, parts.GATE if mlp.gated else parts.UP))
    return ops.linear(ops.linear(x, parts.UP) * inner if mlp.gated else inner, parts.DOWN)


def activate(ops: Applies[Value], activation: Activation, x: Value) -> Value:
    if activation == "quick_gelu":
        return x * ops.apply("sigmoid", x * 1.702)
    if activation == "relu2":
        positive = ops.apply("relu", x)
        return positive * positive
    return ops.apply(activation, x)


def _scaled(x: Value, gain: float) -> Value:
    return x if gain == 1 else x * gain
