"""Which rows of which modules make up each tensor of each rank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Attention
from jaxconv.model.model import Model
from jaxconv.targets.features import Kind
from jaxconv.targets.trtllm.config import CHATGLM, CHATGLM2

_WHOLE = {
    parts.ATTENTION_NORM: "input_layernorm",
    parts.OUTPUT: "attention.dense",
    parts.MLP_NORM: "post_layernorm",
    parts.DOWN: "mlp.proj",
}


@dataclass(frozen=True)
class Slice:
    module: str
    rows: Sequence[int] | None = None
    """None is all of them."""


@dataclass(frozen=True)
class Entry:
    name: str
    slices: Sequence[Slice]
    padding: int = 0
    """Rows of zeros at the end."""


def rank_entries(model: Model, kind: Kind, rank: int, ranks: int) -> Iterator[Entry]:
    """Those that are split by columns have all their rows here."""

    def share(module: str) -> Slice:
        rows = model.weights[module].rows
        step = -(-rows // ranks)
        return Slice(module, range(rows)[rank * step : (rank + 1) * step] if ranks > 1 else None)

    yield Entry("transformer.vocab_embedding", [Slice(parts.EMBEDDING)])
    for index, layer in enumerate(model.architecture.layers):
        ours, theirs = parts.layer_scope(index), f"transformer.layers.{index}."
        yield Entry(f"{theirs}attention.qkv", _heads(ours, layer.attention, kind, rank, ranks))
        if kind is CHATGLM:
            yield Entry(f"{theirs}mlp.fc", [share(ours + parts.UP)])
        elif kind is CHATGLM2:  # its SwiGLU takes the second half for the gate
            yield Entry(f"{theirs}mlp.fc", [share(ours + parts.UP), share(ours + parts.GATE)])
        else:  # what it calls the gate is the half with no activation
            yield Entry(f"{theirs}mlp.fc", [share(ours + parts.GATE)])
            yield Entry(f"{theirs}mlp.gate", [share(ours + parts.UP)])
        yield from (Entry(theirs + name, [Slice(ours + own)]) for own, name in _WHOLE.items())
    yield Entry("transformer.ln_f", [Slice(parts.FINAL_NORM)])
    head, vocabulary = share(parts.HEAD), model.architecture.vocabulary
    yield Entry(
        "lm_head", [head], 0 if head.rows is None else -(-vocabulary // ranks) - len(head.rows)
    )


def _heads(scope: str, attention: Attention, kind: Kind, rank: int, ranks: int) -> list[Slice]:
    """With fewer key heads than ranks, neighbouring ranks each hold a copy of one."""
    assert attention.rope
    size, stored = attention.head_dim, attention.rope.stored_order

    def own(count: int) -> range:
        return range(first := rank * count // ranks, first + max(count // ranks, 1))

    def rows(module: str, heads: Sequence[int]) -> Slice:
        if stored and module != parts.VALUE:  # back in the checkpoint's order
            order = (np.array(heads)[:, None] * size + np.argsort(stored)).ravel()
            return Slice(scope + module, tuple(order.tolist()))
        return Slice(scope + module, range(heads[0] * size, (heads[-1] + 1) * size))

    counts = {parts.QUERY: attention.heads} | dict.fromkeys(
        (parts.KEY, parts.VALUE), attention.kv_heads
    )
    if kind is CHATGLM:
        return [rows(module, [head]) for head in own(attention.heads) for module in counts]
    return [rows(module, own(count)) for module, count in counts.items()]
