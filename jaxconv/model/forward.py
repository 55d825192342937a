"""The forward pass of every family. Each implementation of `Ops` runs or records this code."""

from collections.abc import Callable

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Activation, Architecture, Attention, Layer, Mlp
from jaxconv.model.ops import Ops, Value
from jaxconv.model.rotary import rotation


def decoder_layer(
    ops: Ops[Value], layer: Layer, hidden: Value, keep: Callable[[Value], Value] = lambda x: x
) -> Value:
    """`keep` drops tokens once attention has seen them, which spares the last layer work."""
    normed = ops.norm(hidden, parts.ATTENTION_NORM, layer.norm)
    mixed = ops.linear(keep(_attend(ops, layer.attention, normed)), parts.OUTPUT)
    hidden = keep(hidden) + mixed
    return hidden + _mlp(ops, layer.mlp, ops.norm(hidden, parts.MLP_NORM, layer.norm))


def logits(ops: Ops[Value], architecture: Architecture, hidden: Value) -> Value:
    return ops.linear(ops.norm(hidden, parts.FINAL_NORM, architecture.norm), parts.HEAD)


def _attend(ops: Ops[Value], attention: Attention, x: Value) -> Value:
    query, key, value = (ops.linear(x, name) for name in (parts.QUERY, parts.KEY, parts.VALUE))
    query, key = ops.rope(query, key, *rotation(ops, attention.rope), attention)
    return ops.attend(query, key, value, attention)


def _mlp(ops: Ops[Value], mlp: Mlp, x: Value) -> Value:
    gate = _activate(ops, mlp.activation, ops.linear(x, parts.GATE))
    return ops.linear(ops.linear(x, parts.UP) * gate, parts.DOWN)


def _activate(ops: Ops[Value], activation: Activation, x: Value) -> Value:
    if activation == "quick_gelu":
        return x * ops.apply("sigmoid", x * 1.702)
    if activation == "relu2":
        positive = ops.apply("relu", x)
        return positive * positive
    return ops.apply(activation, x)
