"""The angles of rotary position embeddings."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from jaxconv.families.rope import Doubling, LongFrequencies, Rope, Stretch
from jaxconv.model.ops import Ops, Value


def rotation(ops: Ops[Value], rope: Rope) -> tuple[Value, Value]:
    """The cosine and sine for each token and channel."""
    angles = _positions(ops, rope) * _frequencies(ops, rope)
    cos, sin = ops.apply("cos", angles), ops.apply("sin", angles)
    return (cos, sin) if rope.amplitude == 1 else (cos * rope.amplitude, sin * rope.amplitude)


def _both_halves(ops: Ops[Value], values: Sequence[float]) -> Value:
    return ops.constant(np.array([*values, *values], np.float32))


def _positions(ops: Ops[Value], rope: Rope) -> Value:
    if not rope.sections:
        return ops.positions(0)
    shares = np.repeat(np.eye(len(rope.sections)), rope.sections, axis=1)
    terms = (ops.positions(axis) * _both_halves(ops, share) for axis, share in enumerate(shares))
    return reduce(operator.add, terms)


def _frequencies(ops: Ops[Value], rope: Rope) -> Value:
    short = _both_halves(ops, rope.frequencies)

    def tokens_past(length: int) -> Value:
        return ops.apply("relu", ops.length() + -length)

    def with_base_grown(growth: Value) -> Value:
        pairs = len(rope.frequencies)
        powers = _both_halves(ops, [-pair / (pairs - 1) for pair in range(pairs)])
        return short * ops.apply("exp", ops.apply("log", growth) * powers)

    match rope.long_context:
        case Stretch(length, factor):
            return with_base_grown(tokens_past(length) * (factor / length) + 1)
        case Doubling(length):
            # Half a token short, so that no rounding error crosses a power of two.
            ratio = (tokens_past(length) + (length - 0.5)) * (1 / length)
            doublings = ops.apply("ceil", ops.apply("log", ratio) * (1 / math.log(2)))
            return with_base_grown(ops.apply("exp", doublings * math.log(2)) * 2 + -1)
        case LongFrequencies(length, frequencies):
            is_short = ops.apply("relu", tokens_past(length) * -1 + 1)
            return short * is_short + _both_halves(ops, frequencies) * (is_short * -1 + 1)
        case None:
            return short
