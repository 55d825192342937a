"""Attention that MNN's operator lacks, built from that operator, since only it has a cache.

Queries, keys and values here are plain [1, tokens, heads, channels].
"""

import numpy as np
from numpy.typing import ArrayLike

from jaxconv.families.architecture import Attention
from jaxconv.targets.mnn.graph import Value

# Added channels come in multiples of this, which suits every kernel.
_PADDING = 16
_CHUNK_BITS = 16
_SINK, _MISMATCH = 30.0, 60.0


def with_alibi(
    query: Value,
    key: Value,
    value: Value,
    mask: Value,
    positions: Value,
    heads: Attention,
    name: str,
) -> Value:
    """One more channel holds the key's position and the query's slope.

    That adds slope x position to each score, which a softmax cannot tell from slope x -distance.
    """
    graph, size = query.graph, heads.head_dim
    wide = size + _PADDING
    channel = np.arange(wide) == size
    slopes = np.outer(heads.alibi_slopes(), channel) * wide**0.5
    mixed = _attention(
        name,
        (query * (wide / size) ** 0.5).padded(_PADDING) + graph.constant(slopes),
        key.padded(_PADDING) + positions * graph.constant(channel * 1.0),
        value.padded(_PADDING),
        mask,
    )
    return mixed.reshape(-1, heads.heads, wide).slice(2, 0, size).packed(heads.heads * size)


def with_soft_cap(
    query: Value,
    key: Value,
    value: Value,
    mask: Value,
    positions: Value,
    heads: Attention,
    name: str,
) -> Value:
    """Each head gets a mask of its own, which adds the difference that capping makes."""
    assert heads.soft_cap
    ratios = _scores(query * (1 / heads.soft_cap), key, mask, positions, heads, f"{name}/scores")
    change = (ratios.unary("TANH") + ratios * -1) * heads.soft_cap
    mixed = []
    for head in range(heads.heads):
        group = head * heads.kv_heads // heads.heads
        shared = (x.slice(2, group, group + 1) for x in (key, value))
        own_mask = mask + change.take(head, axis=2)
        mixed.append(
            _attention(f"{name}/{head}", query.slice(2, head, head + 1), *shared, own_mask)
        )
    # The RoPE operator marks its results as channels-last, and others do not; two axes are neutral.
    width = heads.heads * heads.head_dim
    rows = query.graph.add("Concat", {"axis": 2}, *mixed).reshape(-1, width)
    return query.graph.add("ConvertTensor", {"source": "NHWC", "dest": "NCHW"}, rows).packed(width)


def _scores(
    query: Value, key: Value, mask: Value, positions: Value, heads: Attention, name: str
) -> Value:
    """Each query's score against every cached key: [1, tokens, heads, cached tokens].

    With one-hot values, attention returns its weights, and beside a sink that takes nearly all the
    weight those are exp(score - sink). A value has only `wide` channels, so the cache is read in
    chunks of that many tokens, by one copy of the query for each. Added channels spell a chunk's
    number in binary, and cost a key `_MISMATCH` for each digit that differs from the query's.
    """
    graph, size = query.graph, heads.head_dim
    wide = size + 2 * _CHUNK_BITS

    def added(first: ArrayLike, second: ArrayLike) -> Value:
        halves = (np.broadcast_to(half, _CHUNK_BITS) for half in (first, second))
        return graph.constant(np.concatenate([np.zeros(size), *halves]))

    def digits(chunk: Value) -> Value:
        shifts = 0.5 ** np.arange(_CHUNK_BITS)
        shifted = chunk * added(shifts, shifts)
        return shifted.unary("FLOOR") + (shifted * 0.5).unary("FLOOR") * -2

    chunk = ((positions + 0.5) * (1 / wide)).unary("FLOOR")
    gap = positions + chunk * -wide + graph.constant(-np.arange(wide, dtype=float))
    one_hot = (gap * gap * -1 + 1).relu() + graph.constant(np.zeros((heads.kv_heads, 1)))
    keys = key.padded(wide - size) + (digits(chunk) * added(1, -1) + added(0, 1))

    cached = graph.add("Shape", None, mask).slice(0, 3)
    last = graph.binary("FLOORDIV", cached + graph.constant(wide - 1), graph.constant(wide))
    chunks = graph.add("Range", None, graph.constant(0), last.take(0, axis=0), graph.constant(1))
    chunks = chunks.as_float().reshape(-1, 1)
    penalty = (digits(chunks) * added(1, -1) + added(-1, 0)) * (_MISMATCH * wide**0.5)
    queries = (
        (query * (wide / size) ** 0.5).padded(wide - size).reshape(1, -1, heads.heads, 1, wide)
    )
    sinks = (chunks * 0 + graph.constant(np.full(heads.heads, _SINK))).reshape(-1)

    copies = (queries + penalty).reshape(0, 0, -1, wide)
    weights = _attention(name, copies, keys, one_hot, mask * 0, sinks)
    return weights.reshape(0, 0, heads.heads, -1).slice(3, 0, cached).unary("LOG") + _SINK


def _attention(name: str, *inputs: Value) -> Value:
    """Gives [1, tokens, heads x channels]."""
    return inputs[0].graph.add("Attention", {"kv_cache": True}, *inputs, name=name)
