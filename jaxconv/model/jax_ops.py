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
from jaxconv_kernels.dispatch import lots, unstacked
from jaxconv_kernels.fusion import each
from jaxconv_kernels.products import product
from jaxconv_kernels.rounding import round_to_nearest

Parameters = dict[str, Any]
"""For each module, its "weight", and its "bias" and input "order" if it has them. Under `EXPERTS`
is such a dictionary for one MLP, with each array stacked over the experts."""
EXPERTS = "experts"
KeysAndValues = tuple[Array, ...]
"""Each is [batch, kv_heads, capacity, head_dim]: float32, or the bits of bfloat16 as uint16, since
a CPU would convert a whole bfloat16 array to update part of it."""

FUNCTIONS: dict[Function, Callable[[Array], Array]] = {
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
    "sqrt": jnp.sqrt,
    "rsqrt": lax.rsqrt,
    "reciprocal": jnp.reciprocal,
}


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

    @classmethod
    def first(cls, tokens: int) -> "Step":
        return cls(jnp.arange(tokens), jnp.arange(tokens)[None], jnp.asarray(0))


@dataclass
class JaxOps:
    parameters: Parameters
    step: Step
    cache: KeysAndValues | None = None
    """`attend` replaces it. Without one, the tokens are whole sequences."""

    def constant(self, row: NDArray[np.float32]) -> Array:
        return jnp.asarray(row)

    def positions(self, axis: int) -> Array:
        return self.step.positions[axis, :, None].astype(jnp.float32)

    def length(self) -> Array:
        return self.step.indices[-1].astype(jnp.float32) + 1

    def apply(self, function: Function, x: Array) -> Array:
        return FUNCTIONS[function](x)

    def linear(self, x: Array, module: str) -> Array:
        parameters = self.parameters[module]
        if "order" in parameters:
            x = x[..., parameters["order"]]
        return _biased(product("bti,oi->bto", x, parameters["weight"]), parameters)

    def norm(self, x: Array, module: str, norm: Norm) -> Array:
        parameters = self.parameters[module]
        return _biased(standardized(x, norm) * parameters["weight"], parameters)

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
        batch, tokens, _ = query.shape
        keys, values = (_split(x, attention.head_dim).swapaxes(1, 2) for x in (key, value))
        if self.cache is not None:
            keys, values = self.cache = tuple(
                lax.dynamic_update_slice_in_dim(old, _cached(new, old), self.step.indices[0], 2)
                for old, new in zip(self.cache, (keys, values), strict=True)
            )

        # The queries of a group go side by side, so that each product is a plain batched one.
        queries = _split(query, attention.head_dim).swapaxes(1, 2)
        queries = queries.reshape(batch, attention.kv_heads, -1, attention.head_dim)
        slots = jnp.arange(keys.shape[2])
        distance = self.step.indices[:, None] - slots
        visible = (distance >= 0) | (slots < self.step.prefix)
        if attention.window:
            visible &= distance < attention.window
        bias = jnp.where(visible, 0, -jnp.inf)
        if attention.rope is None:
            slopes = jnp.array(attention.alibi_slopes())[:, None, None]
            bias = (bias - slopes * distance).reshape(attention.kv_heads, -1, len(slots))
        else:
            bias = jnp.tile(bias, (attention.heads // attention.kv_heads, 1))

        def mix(queries: Array, keys: Array, values: Array) -> Array:
            scores = product("ktd,ksd->kts", queries, _floats(keys)) * attention.head_dim**-0.5
            if attention.soft_cap:
                scores = jnp.tanh(scores / attention.soft_cap) * attention.soft_cap
            return product("kts,ksd->ktd", jax.nn.softmax(scores + bias), _floats(values))

        mixed = each(mix, queries, keys, values)
        return mixed.reshape(batch, attention.heads, tokens, -1).swapaxes(1, 2).reshape(query.shape)

    def experts(
        self, x: Array, scores: Array, experts: Experts, run: Callable[[Ops[Array], Array], Array]
    ) -> Array:
        weights, chosen = route(scores, experts)
        tokens, stack = x.reshape(-1, x.shape[-1]), self.parameters[EXPERTS]

        @jax.checkpoint  # or a gradient would keep a copy of each lot's weights
        def add(total: Array, expert: Array, slots: Array) -> Array:
            ops = replace(
                self, parameters=jax.tree.map(lambda each: unstacked(each, expert), stack)
            )
            rows, shares = (
                slots // experts.chosen,
                weights.reshape(-1, 1).at[slots].get(mode="clip"),
            )
            result = run(ops, tokens.at[rows].get(mode="clip")[None])[0]
            return total.at[rows].add(shares * result, mode="drop")

        def add_any(total: Array, lot: tuple[Array, Array]) -> tuple[Array, None]:
            return lax.cond(lot[0] < experts.count, add, lambda same, *_: same, total, *lot), None

        total, _ = lax.scan(add_any, jnp.zeros_like(tokens), lots(chosen.ravel(), experts.count))
        return total.reshape(x.shape)


class RoundingOps(JaxOps):
    """Like runtimes that multiply in integers, it rounds each token's inputs to 8 bits."""

    def linear(self, x: Array, module: str) -> Array:
        grid = round_to_nearest(x, bits=8, block=x.shape[-1], symmetric=True, scale_type="f4")
        return super().linear(grid.dequantize(), module)


def standardized(x: Array, norm: Norm) -> Array:
    if norm.centred:
        x = x - x.mean(-1, keepdims=True)
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + norm.epsilon)


def route(scores: Array, experts: Experts) -> tuple[Array, Array]:
    """The weights and the numbers of each token's experts."""
    weights, chosen = lax.top_k(jax.nn.softmax(scores), experts.chosen)
    return weights / weights.sum(-1, keepdims=True) if experts.normalize else weights, chosen


def _cached(new: Array, cache: Array) -> Array:
    if cache.dtype == jnp.float32:
        return new
    return lax.bitcast_convert_type(new.astype(jnp.bfloat16), cache.dtype)


def _floats(cached: Array) -> Array:
    if cached.dtype == jnp.float32:
        return cached
    return lax.bitcast_convert_type(cached.astype(jnp.uint32) << 16, jnp.float32)


def _biased(x: Array, parameters: dict[str, Array]) -> Array:
    return x + parameters["bias"] if "bias" in parameters else x


def _split(x: Array, head_dim: int) -> Array:
    return x.reshape(*x.shape[:-1], -1, head_dim)
