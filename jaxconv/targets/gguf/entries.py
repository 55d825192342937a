"""A model's modules, gathered into the tensors of a GGUF file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import EMBEDDING, FINAL_NORM, HEAD, Attention
from jaxconv.model.model import Model, Order
from jaxconv.sources.gguf import conventions
from jaxconv.targets.gguf.graphs import Graph

_EXPERT = re.compile(r"\.experts\.\d+")


@dataclass(frozen=True, eq=False)
class Part:
    module: str
    order: Order | None = None
    """Row i in the file is the module's row `order[i]`."""


@dataclass(frozen=True)
class Entry:
    name: str
    """Without `.weight`."""
    parts: tuple[Part, ...]
    """Their rows follow each other."""
    layer: int | None = None

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_stacked(self) -> bool:
        """Whether its parts are experts, along an axis of their own."""
        return self.name.endswith(conventions.STACKED)

    @property
    def modules(self) -> list[str]:
        return [part.module for part in self.parts]


def gather(model: Model, graph: Graph, shared: bool) -> Iterator[Entry]:
    """With `shared`, the head is stored as the embedding."""
    yield Entry(conventions.EMBEDDING, (Part(HEAD if shared else EMBEDDING),))
    for index, layer in enumerate(model.architecture.layers):
        groups: dict[str, list[Part]] = {}
        for module in layer.modules(model.architecture.hidden):
            plain, stacked = _EXPERT.subn("", module.name)
            turned = graph.paired_rotation and plain in (parts.QUERY, parts.KEY)
            order = _in_pairs(module.shape[0], layer.attention) if turned else None
            part = Part(parts.layer_scope(index) + module.name, order)
            groups.setdefault(graph.names[plain] + conventions.STACKED * stacked, []).append(part)
        yield from (Entry(f"blk.{index}.{name}", tuple(own), index) for name, own in groups.items())
    yield Entry(conventions.FINAL_NORM, (Part(FINAL_NORM),))
    if not shared:
        yield Entry(conventions.HEAD, (Part(HEAD),))


def _in_pairs(rows: int, attention: Attention) -> Order:
    assert attention.rope
    turned, heads = attention.rope.channels, np.arange(rows).reshape(-1, attention.head_dim)
    channels = [*np.arange(turned).reshape(2, -1).T.ravel(), *range(turned, attention.head_dim)]
    return heads[:, channels].ravel()
