"""Running a model in JAX, a layer at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture, Experts, Layer
from jaxconv.model import forward
from jaxconv.model.jax_ops import EXPERTS, JaxOps, Parameters, Step
from jaxconv.model.loading import load, row_ranges
from jaxconv.model.model import Model

RESIDENT_WEIGHTS = 2**29
"""A model with more than this, 2 GiB in float32, is read anew for every pass."""


@dataclass
class Cache:
    """The keys and values of a batch of sequences of equal length."""

    layers: list[Array]
    length: int = 0
    prompt: int = 0


class Runner:
    """Float32 logits for any model, dense or quantized. Each distinct layer compiles once."""

    def __init__(self, model: Model, *, stream: bool | None = None) -> None:
        """With `stream`, only one layer's weights are in memory at a time."""
        if stream is None:
            stream = sum(tensor.size for tensor in model.weights.values()) > RESIDENT_WEIGHTS
        self._model = model
        self._architecture = model.architecture
        self._kept: dict[object, Parameters] | None = None if stream else {}

    def cache(self, batch: int, capacity: int) -> Cache:
        heads = (layer.attention for layer in self._architecture.layers)
        shapes = ((2, batch, capacity, each.kv_heads, each.head_dim) for each in heads)
        return Cache([jnp.zeros(shape, jnp.float32) for shape in shapes])

    def logits(self, tokens: ArrayLike, cache: Cache | None = None) -> NDArray[np.float32]:
        """[batch, tokens, vocabulary] for [batch, tokens], which are added to the cache."""
        ids = np.asarray(tokens)
        return self.run([ids], cache or self.cache(*ids.shape))

    def run(
        self, steps: Iterable[ArrayLike], cache: Cache, *, last_only: bool = False
    ) -> NDArray[np.float32]:
        """Like `logits` for each step in turn, joined, but reading each layer only once."""
        states = [self._begin(np.asarray(ids), cache) for ids in steps]
        for index, layer in enumerate(self._architecture.layers):
            parameters = self._fetch(index, partial(self._layer, index, layer))
            for number, (hidden, step) in enumerate(states):
                hidden, cache.layers[index] = _layer(
                    layer, parameters, hidden, step, cache.layers[index]
                )
                states[number] = hidden, step
            hidden.block_until_ready()  # or reading runs ahead, and fills memory
            del parameters
        hidden = hidden[:, -1:] if last_only else jnp.concatenate([h for h, _ in states], axis=1)
        outer = replace(self._architecture, layers=self._architecture.layers[-1:])
        ranges = [np.asarray(_logits(outer, part, hidden, step)) for part in self._head()]
        return np.concatenate(ranges, axis=-1)

    def sample(
        self, prompts: ArrayLike, count: int, *, temperature: float = 1.0, seed: int = 0
    ) -> NDArray[np.int32]:
        """`count` further tokens for each of [batch, tokens]. A temperature of 0 is greedy."""
        ids = np.asarray(prompts)
        cache, sampled = self.cache(len(ids), ids.shape[1] + count), []
        for key in jax.random.split(jax.random.key(seed), count):
            scores = self.run([ids], cache, last_only=True)
            if temperature:
                ids = np.asarray(jax.random.categorical(key, scores / temperature))
            else:
                ids = scores.argmax(-1)
            sampled.append(ids)
        return np.concatenate(sampled, axis=1).astype(np.int32)

    def _begin(self, ids: NDArray[np.integer], cache: Cache) -> tuple[Array, Step]:
        architecture, indices = self._architecture, cache.length + np.arange(ids.shape[1])
        if ids.min() < 0 or ids.max() >= architecture.vocabulary:
            raise JaxconvError(f"token ids must be from 0 to {architecture.vocabulary - 1}")
        if indices[-1] >= cache.layers[0].shape[2]:
            raise JaxconvError(f"the cache has room for only {cache.layers[0].shape[2]} tokens")
        cache.length += len(indices)
        cache.prompt = cache.prompt or cache.length

        positions, prefix = [indices], 0
        if architecture.prefix:
            prefix = cache.prompt - 1
            positions = [np.minimum(indices, prefix - 1), np.maximum(indices - prefix + 1, 0)]
        rows = load(self._model.weights[parts.EMBEDDING].take(ids.ravel().astype(np.intp)))
        step = Step(jnp.asarray(indices), jnp.asarray(np.stack(positions)), jnp.asarray(prefix))
        return forward.embed(architecture, rows.reshape(*ids.shape, -1)), step

    def _fetch(self, key: object, read: Callable[[], Parameters]) -> Parameters:
        if self._kept is None:
            return read()
        if key not in self._kept:
            self._kept[key] = read()
        return self._kept[key]

    def _module(self, name: str, start: int = 0, stop: int | None = None) -> dict[str, Array]:
        model = self._model
        parameters = {"weight": load(model.weights[name], start, stop)}
        if name in model.biases:
            parameters["bias"] = load(model.biases[name], start, stop)
        if (order := model.input_order(name)) is not None:
            parameters["order"] = jnp.asarray(order)
        return parameters

    def _layer(self, index: int, layer: Layer) -> Parameters:
        scope, hidden = parts.layer_scope(index), self._architecture.hidden
        names = (module.name for module in layer.modules(hidden))
        parameters: Parameters = {n: self._module(scope + n) for n in names if EXPERTS not in n}
        if isinstance(layer.mlp, Experts):
            parameters[EXPERTS] = {
                module.name: self._stacked(scope, module, layer.mlp.count)
                for module in layer.mlp.mlp.modules(hidden)
            }
        return parameters

    def _stacked(self, scope: str, module: parts.Module, count: int) -> dict[str, Array]:
        experts = [self._module(scope + parts.expert_module(e, module.name)) for e in range(count)]
        if any("order" in expert for expert in experts):
            experts = [{"order": jnp.arange(module.shape[1])} | expert for expert in experts]
        return {key: jnp.stack([expert[key] for expert in experts]) for key in experts[0]}

    def _head(self) -> Iterator[Parameters]:
        """The final norm with the head, a range of its rows at a time."""

        def read(rows: tuple[int, int]) -> Parameters:
            norm, head = self._module(parts.FINAL_NORM), self._module(parts.HEAD, *rows)
            return {parts.FINAL_NORM: norm, parts.HEAD: head}

        for rows in row_ranges(self._model.weights[parts.HEAD]):
            yield self._fetch(rows, partial(read, rows))


@partial(jax.jit, static_argnums=0, donate_argnums=4)
def _layer(
    layer: Layer, parameters: Parameters, hidden: Array, step: Step, cache: Array
) -> tuple[Array, Array | None]:
    ops = JaxOps(parameters, step, cache)
    return forward.decoder_layer(ops, layer, hidden), ops.cache


@partial(jax.jit, static_argnums=0)
def _logits(architecture: Architecture, parameters: Parameters, hidden: Array, step: Step) -> Array:
    return forward.logits(JaxOps(parameters, step), architecture, hidden)
