"""Giving each expert the tokens that its router sends it."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxconv.calibration.taps import Chunks, Pass
from jaxconv.families.architecture import ROUTER, Experts
from jaxconv.model.jax_ops import EXPERTS, route

_CHUNK_TOKENS = 256


@dataclass(frozen=True)
class Route:
    """One expert's tokens and their weights, as [chunks, 1, tokens]. Padding has no weight."""

    tokens: NDArray[np.intp]
    weights: NDArray[np.float32]
    count: int

    def shares(self) -> Chunks:
        return list(jnp.asarray(self.weights[..., None] ** 2))


class Mixture:
    """Adds up a layer's experts, which are run one at a time."""

    def __init__(self, layer: Pass) -> None:
        self._layer = layer
        self._inputs = _rows(layer.value(ROUTER))
        self._total = np.zeros_like(self._inputs)

    def gather(self, route: Route) -> Chunks:
        return [jnp.asarray(self._inputs[tokens]) for tokens in route.tokens]

    def add(self, route: Route, results: Chunks) -> None:
        weighted = _rows(results) * route.weights.reshape(-1, 1)
        self._total[route.tokens.ravel()[: route.count]] += weighted[: route.count]

    def finish(self) -> None:
        shape = (-1, *self._layer.chunks[0].shape)
        self._layer.known[EXPERTS] = list(map(jnp.asarray, self._total.reshape(shape)))


def routes(scores: Chunks, experts: Experts) -> Iterator[Route]:
    """An expert that no token reaches gets one chunk of padding."""
    weights, chosen = map(np.asarray, route(jnp.asarray(_rows(scores)), experts))
    for expert in range(experts.count):
        tokens, places = np.nonzero(chosen == expert)
        padding = (0, -len(tokens) % _CHUNK_TOKENS if len(tokens) else _CHUNK_TOKENS)
        shape = (-1, 1, _CHUNK_TOKENS)
        yield Route(
            np.pad(tokens, padding).reshape(shape),
            np.pad(weights[tokens, places], padding).reshape(shape),
            len(tokens),
        )


def _rows(chunks: Chunks) -> NDArray[np.float32]:
    return np.stack(chunks).reshape(-1, chunks[0].shape[-1])
