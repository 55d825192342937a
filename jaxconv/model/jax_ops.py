"""The operations of the forward pass, computed in float32. Values are [batch, tokens, channels]."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxconv.families.architecture import KEY_NORM, QUERY_NORM, Attention, Experts, Norm
from jaxconv.model.ops import Function, Ops

Parameters = dict[str, Any]
"""For each module, its "weight", and its "bias" and input "order" if it has them. Under `EXPERTS`
is such a dictionary for one MLP, with a leading axis over the experts."""
EXPERTS = "experts"

_FUNCTIONS: dict[Function, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "cos": jnp.cos,
    "sin": jnp.sin,
    "exp": jnp.exp,
    "log": jnp.log,
    "ceil": jnp.ceil,
}
_einsum = partial(jnp.einsum, precision=lax.Precision.HIGHEST)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Step:
    """Where the new tokens stand in the sequence."""

    indices: Array
    """[tokens], counting from the start of the cache."""
    positions: Array
    """[axes, tokens]."""
    prefix: Array
    """How many tokens at the start every token sees, even from before them."""


@dataclass
class JaxOps:
    parameters: Parameters
    step: Step
    cache: Array | None = None
    """Keys and values, [2, batch, capacity, kv_heads, head_dim]. `attend` replaces it."""

    def constant(self, row: NDArray[np.float32]) -> Array:
        return jnp.asarray(row)

    def positions(self, axis: int) -> Array:
        return self.step.positions[axis, :, None].astype(jnp.float32)

    def length(self) -> Array:
        return self.step.indices[-1].astype(jnp.float32) + 1

    def apply(self, function: Function, x: Array) -> Array:
        return _FUNCTIONS[function](x)

    def linear(self, x: Array, module: str) -> Array:
        parameters = self.parameters[module]
        if "order" in parameters:
            x = x[..., parameters["order"]]
        return _biased(_einsum("bti,oi->bto", x, parameters["weight"]), parameters)

    def norm(self, x: Array, module: str, norm: Norm) -> Array:
        if norm.centred:
            x = x - x.mean(-1, keepdims=True)
        x = x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + norm.epsilon)
        return _biased(x * self.parameters[module]["weight"], self.parameters[module])

    def rope(
        self, query: Array, key: Array, cos: Array, sin: Array, attention: Attention
    ) -> tuple[Array, Array]:
        def turn(x: Array, module: str) -> Array:
            heads = _split(x, attention.head_dim)
            if attention.head_norm:
                heads = self.norm(heads, module, attention.head_norm)
            half = cos.shape[-1] // 2
            first, second, rest = jnp.split(heads, [half, 2 * half], axis=-1)
            turned = heads[..., : 2 * half] * cos[:, None]
            turned += jnp.concatenate([-second, first], -1) * sin[:, None]
            return jnp.concatenate([turned, rest], -1).reshape(x.shape)

        return turn(query, QUERY_NORM), turn(key, KEY_NORM)

    def attend(self, query: Array, key: Array, value: Array, attention: Attention) -> Array:
        assert self.cache is not None
        new = _split(jnp.stack([key, value]), attention.head_dim)
        self.cache = lax.dynamic_update_slice_in_dim(self.cache, new, self.step.indices[0], axis=2)
        keys, values = self.cache

        grouped = query.reshape(*query.shape[:2], attention.kv_heads, -1, attention.head_dim)
        scores = _einsum("btkgd,bskd->bkgts", grouped, keys) * attention.head_dim**-0.5
        if attention.soft_cap:
            scores = jnp.tanh(scores / attention.soft_cap) * attention.soft_cap
        slots = jnp.arange(keys.shape[1])
        distance = self.step.indices[:, None] - slots
        if attention.rope is None:
            slopes = jnp.array(attention.alibi_slopes()).reshape(attention.kv_heads, -1, 1, 1)
            scores -= slopes * distance
        visible = (distance >= 0) | (slots < self.step.prefix)
        if attention.window:
            visible &= distance < attention.window
        weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
        mixed: Array = _einsum("bkgts,bskd->btkgd", weights, values)
        return mixed.reshape(query.shape)

    def experts(
        self, x: Array, scores: Array, experts: Experts, run: Callable[[Ops[Array], Array], Array]
    ) -> Array:
        weights, chosen = lax.top_k(jax.nn.softmax(scores), experts.chosen)
        if experts.normalize:
            weights /= weights.sum(-1, keepdims=True)

        def add_expert(total: Array, expert: tuple[Array, Parameters]) -> tuple[Array, None]:
            share = jnp.where(chosen == expert[0], weights, 0).sum(-1, keepdims=True)
            ops = replace(self, parameters=expert[1])
            return lax.cond(share.any(), lambda: total + share * run(ops, x), lambda: total), None

        each = (jnp.arange(experts.count), self.parameters[EXPERTS])
        return lax.scan(add_expert, jnp.zeros_like(x), each)[0]


def _biased(x: Array, parameters: dict[str, Array]) -> Array:
    return x + parameters["bias"] if "bias" in parameters else x


def _split(x: Array, head_dim: int) -> Array:
    return x.reshape(*x.shape[:-1], -1, head_dim)
