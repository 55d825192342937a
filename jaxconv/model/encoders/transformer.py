"""The one transformer that the encoders share. Tokens are rows, one sequence after another."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import Mlp, Norm
from jaxconv.families.config import MAX_LAYERS, Config
from jaxconv.families.rope import frequencies
from jaxconv.model.encoders.ops import Array, EncoderOps
from jaxconv.model.forward import activate

Bias = Callable[[Array], Array]
"""From queries, [sequences x heads, tokens, channels], to what is added to their scores."""
Turn = Callable[[Array], Array]
"""Applies RoPE to queries or keys."""

# With more tokens than this, the scores of all heads together would not fit a phone.
_HEADS_APART = 2048
_HIDDEN = -3e4  # float16 can hold it


@dataclass(frozen=True)
class Names:
    """Inside a layer. The defaults are timm's."""

    first_norm: str = "norm1"
    inputs: tuple[str, ...] = ("attn.qkv",)
    """One name is for a fused matrix."""
    output: str = "attn.proj"
    second_norm: str = "norm2"
    up: str = "mlp.fc1"
    down: str = "mlp.fc2"
    gate: str = "mlp.gate_proj"


@dataclass(frozen=True)
class Transformer:
    scope: str
    layers: int
    width: int
    heads: int
    mlp: Mlp
    norm: Norm
    tokens: int = -1
    """In a sequence. With -1 there is one sequence, of any length."""
    names: Names = Names()
    biases: tuple[bool, ...] = (True, True, True)
    by_head: bool = False
    """Fused rows go query, key, value for one head, then for the next."""
    query_key_norm: Norm | None = None
    """Over all heads together."""
    layer_scales: bool = False

    def __post_init__(self) -> None:
        if self.width % self.heads or not 0 <= self.layers <= MAX_LAYERS:
            raise JaxconvError(
                f"config.json: {self.scope} cannot have {self.layers} layers "
                f"with {self.heads} heads in a width of {self.width}"
            )

    @property
    def head_dim(self) -> int:
        return self.width // self.heads

    def run(
        self, ops: EncoderOps, x: Array, attention: Callable[[int, Array], Array] | None = None
    ) -> Array:
        """`attention` is for an encoder that adds to the method of that name."""
        for index in range(self.layers):
            x = self.layer(ops, index, x, attention)
        return x

    def layer(
        self, ops: EncoderOps, index: int, x: Array, attention: Callable[[int, Array], Array] | None
    ) -> Array:
        scope, names, mlp, width = f"{self.scope}.{index}.", self.names, self.mlp, self.width

        def scaled(branch: Array, name: str) -> Array:
            return branch * ops.table(scope + name, width) if self.layer_scales else branch

        normed = ops.norm(x, scope + names.first_norm, width, self.norm)
        mixed = attention(index, normed) if attention else self.attention(ops, index, normed)
        x = x + scaled(mixed, "ls1")
        normed = ops.norm(x, scope + names.second_norm, width, self.norm)
        inner = ops.linear(normed, scope + names.up, mlp.width, width)
        if mlp.gated:
            gate = ops.linear(normed, scope + names.gate, mlp.width, width)
            inner = inner * activate(ops, mlp.activation, gate)
        else:
            inner = activate(ops, mlp.activation, inner)
        return x + scaled(ops.linear(inner, scope + names.down, width, mlp.width), "ls2")

    def attention(
        self,
        ops: EncoderOps,
        index: int,
        x: Array,
        turn: Turn | None = None,
        bias: Bias | None = None,
    ) -> Array:
        scope, width = f"{self.scope}.{index}.", self.width
        query, key, value = self._project(ops, scope, x)
        if self.query_key_norm:
            query = ops.norm(query, f"{scope}attn.q_norm", width, self.query_key_norm)
            key = ops.norm(key, f"{scope}attn.k_norm", width, self.query_key_norm)
        if turn:
            query, key = turn(query), turn(key)
        shape = (-1, self.tokens) if self.tokens > 0 else (1, -1)
        heads = (each.reshape(*shape, self.heads, self.head_dim) for each in (query, key, value))
        mixed = attend(ops, list(heads), self.heads, self.head_dim, (self.tokens,) * 2, bias)
        return ops.linear(mixed, scope + self.names.output, width, width)

    def _project(self, ops: EncoderOps, scope: str, x: Array) -> list[Array]:
        names, width = self.names.inputs, self.width
        if len(names) > 1:
            pairs = zip(names, self.biases, strict=True)
            return [ops.linear(x, scope + name, width, width, bias=bias) for name, bias in pairs]
        fused = ops.linear(x, scope + names[0], 3 * width, width, bias=self.biases[0])
        run = self.head_dim if self.by_head else width
        return [part.reshape(-1, width) for part in columns(fused.reshape(-1, 3 * run), 3, run)]


def columns(x: Array, count: int, width: int) -> list[Array]:
    return [x[:, part * width : (part + 1) * width] for part in range(count)]


def attend(
    ops: EncoderOps,
    inputs: list[Array],
    heads: int,
    channels: int,
    lengths: tuple[int, ...],
    bias: Bias | None = None,
    apart: bool = True,
) -> Array:
    """From queries, keys and values, each [sequences, tokens, heads, channels], to rows.

    `lengths` are the numbers of queries and of keys. -1 is for any, in one sequence.
    `apart` can be turned off where that is known to be short.
    """
    queries, keys = lengths
    step = heads if 0 < keys <= _HEADS_APART or not apart else 1

    def some_heads(x: Array, first: int, tokens: int) -> Array:
        own = x if step == heads else x[:, :, first : first + step]
        return own.transpose(0, 2, 1, 3).reshape(-1 if tokens > 0 else step, tokens, channels)

    groups = []
    for first in range(0, heads, step):
        pairs = zip(inputs, (queries, keys, keys), strict=True)
        query, key, value = (some_heads(x, first, tokens) for x, tokens in pairs)
        scores = (query * channels**-0.5) @ key.transpose(0, 2, 1)
        mixed = ops.softmax(scores + bias(query) if bias else scores, 2) @ value
        groups.append(mixed.reshape(-1 if queries > 0 else 1, step, queries, channels))
    return ops.concat(groups, 1).transpose(0, 2, 1, 3).reshape(-1, heads * channels)


def groups_of(ops: EncoderOps, positions: Array, size: int) -> Array:
    """The number of each position's run of `size`, counting from one."""
    return ops.apply("ceil", (positions + 0.5) * (1 / size))


def differences(column: Array) -> Array:
    """At [i, j], item j less item i."""
    return column.transpose(1, 0) + column * -1


def is_zero(ops: EncoderOps, whole_numbers: Array) -> Array:
    return ops.apply("relu", whole_numbers * whole_numbers * -1 + 1)


def hiding(visible: Array) -> Bias:
    """`visible` holds ones and zeros."""
    mask = visible * -_HIDDEN + _HIDDEN
    return lambda queries: mask


def plain_frequencies(config: Config, kind: str, channels: int) -> tuple[float, ...]:
    """Refuses any scaling."""
    values = config.table("rope_scaling") or config.table("rope_parameters")
    rope = Config(values, {"rope_type": kind}, "rope_parameters.")
    rope.choice("rope_type", {kind: None, "default": None})
    base = rope.number("rope_theta", config.number("rope_theta", 1e4))
    rope.refuse_unread()
    return frequencies(base, channels)


def turning(ops: EncoderOps, angles: Array, heads: int, channels: int) -> Turn:
    """`angles` has a row for each token, and a column for each channel of half a head."""
    cos, sin = (ops.apply(f, angles).reshape(-1, 1, channels // 2) for f in ("cos", "sin"))

    def turn(rows: Array) -> Array:
        x = rows.reshape(-1, heads, channels)
        first, second = x[:, :, : channels // 2], x[:, :, channels // 2 :]
        return ops.concat([first * cos + second * sin * -1, second * cos + first * sin], 2)

    return turn


def sinusoids(ops: EncoderOps, positions: Array, width: int) -> Array:
    angles = positions * ops.constant(1e4 ** -np.linspace(0, 1, width // 2))
    return ops.concat([ops.apply("sin", angles), ops.apply("cos", angles)], 1)


def gelu_mlp(ops: EncoderOps, x: Array, scope: str, first: int, *widths: int) -> Array:
    """As PyTorch's `Sequential` numbers it, from `first`. `widths` begin with that of `x`."""
    for step in range(len(widths) - 1):
        x = ops.apply("gelu", x) if step else x
        x = ops.linear(x, f"{scope}.{first + 2 * step}", widths[step + 1], widths[step])
    return x
