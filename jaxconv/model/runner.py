"""Running a model in JAX, a layer at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture, Layer
from jaxconv.model import forward
from jaxconv.model.jax_ops import JaxOps, KeysAndValues, Parameters, Step
from jaxconv.model.loading import current_device, row_ranges
from jaxconv.model.model import Model
from jaxconv.model.parameters import embedded, head_parameters, layer_parameters, step_at
from jaxconv_kernels.fusion import repeatable
from jaxconv_kernels.sampling import draw

RESIDENT_BYTES = 2**31
"""A model that takes more than this, or than half an accelerator, is read anew for every pass."""


@dataclass
class Cache:
    """The keys and values of a batch of sequences of equal length."""

    layers: list[KeysAndValues]
    length: int = 0
    prompt: int = 0


class Runner:
    """Float32 logits for any model, dense or quantized. Each distinct layer compiles once."""

    def __init__(
        self,
        model: Model,
        *,
        stream: bool | None = None,
        dtype: str = "float32",
        ops: type[JaxOps] = JaxOps,
    ) -> None:
        """With `stream`, one layer is in memory at a time. `dtype` is for matrices and caches."""
        if stream is None:
            weights = sum(tensor.size for tensor in model.weights.values())
            room = (current_device().memory_stats() or {}).get("bytes_limit", 0) // 2
            stream = weights * np.dtype(dtype).itemsize > (room or RESIDENT_BYTES)
        self._model = model
        self._architecture = model.architecture
        self._dtype = dtype
        self._ops = ops
        self._kept: dict[object, Parameters] | None = None if stream else {}

    def cache(self, batch: int, capacity: int) -> Cache:
        heads = (layer.attention for layer in self._architecture.layers)
        shapes = ((batch, each.kv_heads, capacity, each.head_dim) for each in heads)
        dtype = "uint16" if self._dtype == "bfloat16" else "float32"
        return Cache([(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)) for shape in shapes])

    def logits(self, tokens: ArrayLike, cache: Cache | None = None) -> NDArray[np.float32]:
        """[batch, tokens, vocabulary] for [batch, tokens], which are added to the cache."""
        ids = _batch(tokens)
        return self.run([ids], cache or self.cache(*ids.shape))

    def run(self, steps: Iterable[ArrayLike], cache: Cache) -> NDArray[np.float32]:
        """Like `logits` for each step in turn, joined, but reading each layer only once."""
        return np.asarray(self.scores(jnp.concatenate(self.hidden(steps, cache), axis=1)))

    def hidden(self, steps: Iterable[ArrayLike], cache: Cache) -> list[Array]:
        """The last layer's output for each step."""
        states = [self._begin(np.asarray(ids), cache) for ids in steps]
        for index, layer in enumerate(self._architecture.layers):
            read = partial(layer_parameters, self._model, index, self._dtype)
            parameters = self._fetch(index, read)
            for number, (hidden, step) in enumerate(states):
                hidden, cache.layers[index] = _layer(
                    self._ops, layer, parameters, hidden, step, cache.layers[index]
                )
                states[number] = hidden, step
            hidden.block_until_ready()  # or reading runs ahead, and fills memory
            del parameters
        return [hidden for hidden, _ in states]

    def scores(self, hidden: Array) -> Array:
        """The logits for the last layer's output."""
        outer = replace(self._architecture, layers=self._architecture.layers[-1:])
        ranges = (_logits(self._ops, outer, part, hidden) for part in self._head())
        return jnp.concatenate([scores.block_until_ready() for scores in ranges], axis=-1)

    def sample(
        self, prompts: ArrayLike, count: int, *, temperature: float = 1.0, seed: int = 0
    ) -> NDArray[np.int32]:
        """`count` further tokens for each of [batch, tokens]. A temperature of 0 is greedy."""
        ids = _batch(prompts)
        if count < 1 or temperature < 0:
            raise JaxconvError("`count` must be 1 or more, and `temperature` 0 or more")
        wanted = np.pad(ids, [(0, 0), (0, count)], constant_values=-1)
        return np.concatenate(list(self.fill(wanted, ids.shape[1], temperature, seed)), axis=1)

    def fill(
        self, wanted: NDArray[np.integer], prompt: int, temperature: float, seed: int
    ) -> Iterator[NDArray[np.int32]]:
        """Each column of [batch, tokens] past the `prompt`, with a token sampled for each -1."""
        ids, cache = wanted[:, :prompt], self.cache(*wanted.shape)
        random = np.random.default_rng(seed)
        for given in wanted.T[prompt:, :, None]:
            scores = self.scores(self.hidden([ids], cache)[0][:, -1:])
            if temperature:
                drawn = draw(scores, random.random(given.shape, np.float32), temperature)
            else:
                drawn = scores.argmax(-1)
            ids = np.where(given < 0, drawn, given).astype(np.int32)
            yield ids

    def _begin(self, ids: NDArray[np.integer], cache: Cache) -> tuple[Array, Step]:
        indices, capacity = cache.length + np.arange(ids.shape[1]), cache.layers[0][0].shape[2]
        if len(ids) != (batch := len(cache.layers[0][0])):
            raise JaxconvError(f"the cache is for a batch of {batch}, not {len(ids)}")
        if indices[-1] >= capacity:
            raise JaxconvError(f"the cache has room for only {capacity} tokens")
        rows = embedded(self._model, ids)
        cache.length += len(indices)
        cache.prompt = cache.prompt or cache.length
        return rows, step_at(self._model, indices, cache.prompt)

    def _fetch(self, key: object, read: Callable[[], Parameters]) -> Parameters:
        if self._kept is None:
            return read()
        if key not in self._kept:
            self._kept[key] = read()
        return self._kept[key]

    def _head(self) -> Iterator[Parameters]:
        for rows in row_ranges(self._model.weights[parts.HEAD]):
            yield self._fetch(rows, partial(head_parameters, self._model, *rows, self._dtype))


def _batch(tokens: ArrayLike) -> NDArray[np.integer]:
    with suppress(ValueError):  # sequences of unequal length
        ids = np.asarray(tokens)
        if ids.ndim == 2 and ids.size and ids.dtype.kind in "iu":
            return ids
    raise JaxconvError("tokens must be integers as [batch, tokens], such as [[1, 2, 3]]")


@partial(repeatable, static_argnums=0)
def whole_layer(layer: Layer, parameters: Parameters, x: Array, step: Step) -> Array:
    """For whole sequences, which need no cache."""
    return forward.decoder_layer(JaxOps(parameters, step), layer, x)


@partial(repeatable, static_argnums=(0, 1), donate_argnums=5)
def _layer(
    kind: type[JaxOps],
    layer: Layer,
    parameters: Parameters,
    hidden: Array,
    step: Step,
    cache: KeysAndValues,
) -> tuple[Array, KeysAndValues]:
    ops = kind(parameters, step, cache)
    return forward.decoder_layer(ops, layer, hidden), ops.cache or ()


@partial(repeatable, static_argnums=(0, 1))
def _logits(
    kind: type[JaxOps], architecture: Architecture, parameters: Parameters, hidden: Array
) -> Array:
    return forward.logits(kind(parameters, Step.first(1)), architecture, hidden)
