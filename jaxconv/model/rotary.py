"""The angles of rotary position embeddings."""

from collections.abc import Sequence

import numpy as np

from jaxconv.families.rope import LongFrequencies, Rope, Stretch
from jaxconv.model.ops import Ops, Value


def rotation(ops: Ops[Value], rope: Rope) -> tuple[Value, Value]:
    """The cosine and sine for each token and channel."""
    angles = ops.positions() * _frequencies(ops, rope)
    cos, sin = ops.apply("cos", angles), ops.apply("sin", angles)
    return (cos, sin) if rope.amplitude == 1 else (cos * rope.amplitude, sin * rope.amplitude)


def _frequencies(ops: Ops[Value], rope: Rope) -> Value:
    def both_halves(values: Sequence[float]) -> Value:
        return ops.constant(np.array([*values, *values], np.float32))

    def tokens_past(length: int) -> Value:
        return ops.apply("relu", ops.length() + -length)

    short = both_halves(rope.frequencies)
    match rope.long_context:
        case Stretch(length, factor):
            growth = tokens_past(length) * (factor / length) + 1
            pairs = len(rope.frequencies)
            powers = both_halves([-pair / (pairs - 1) for pair in range(pairs)])
            return short * ops.apply("exp", ops.apply("log", growth) * powers)
        case LongFrequencies(length, frequencies):
            is_short = ops.apply("relu", tokens_past(length) * -1 + 1)
            return short * is_short + both_halves(frequencies) * (is_short * -1 + 1)
        case None:
            return short
