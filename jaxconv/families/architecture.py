"""The switches of the one decoder that every family is built from.

Modules have the same names in every family: Llama's, with the norms named by their place.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from jaxconv.families.rope import Rope

EMBEDDING = "embed_tokens"
FINAL_NORM = "norm"
HEAD = "lm_head"

ATTENTION_NORM = "attention_norm"
QUERY, KEY, VALUE, OUTPUT = (f"self_attn.{letter}_proj" for letter in "qkvo")
QUERY_NORM, KEY_NORM = "self_attn.q_norm", "self_attn.k_norm"
MLP_NORM = "mlp_norm"
MLP = "mlp"
GATE, UP, DOWN = (f"{MLP}.{word}_proj" for word in ("gate", "up", "down"))

Activation = Literal["silu", "gelu", "gelu_tanh", "quick_gelu", "relu", "relu2", "sigmoid", "tanh"]


@dataclass(frozen=True)
class Module:
    """A weight, and perhaps a bias, that a checkpoint must hold."""

    name: str
    shape: tuple[int, ...]
    bias: bool = False


@dataclass(frozen=True)
class Norm:
    epsilon: float

    def module(self, name: str, width: int) -> Module:
        return Module(name, (width,))


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    rope: Rope
    window: int | None = None
    head_norm: Norm | None = None
    """Applied to each head's query and key, before RoPE."""
    qkv_bias: bool = False
    output_bias: bool = False

    def modules(self, hidden: int) -> Iterator[Module]:
        for name, heads in ((QUERY, self.heads), (KEY, self.kv_heads), (VALUE, self.kv_heads)):
            yield Module(name, (heads * self.head_dim, hidden), self.qkv_bias)
        if self.head_norm:
            yield from (self.head_norm.module(n, self.head_dim) for n in (QUERY_NORM, KEY_NORM))
        yield Module(OUTPUT, (hidden, self.heads * self.head_dim), self.output_bias)


@dataclass(frozen=True)
class Mlp:
    width: int
    activation: Activation
    bias: bool = False

    def modules(self, hidden: int) -> Iterator[Module]:
        yield Module(GATE, (self.width, hidden), self.bias)
        yield Module(UP, (self.width, hidden), self.bias)
        yield Module(DOWN, (hidden, self.width), self.bias)


@dataclass(frozen=True)
class Layer:
    norm: Norm
    attention: Attention
    mlp: Mlp

    def modules(self, hidden: int) -> Iterator[Module]:
        yield self.norm.module(ATTENTION_NORM, hidden)
        yield from self.attention.modules(hidden)
        yield self.norm.module(MLP_NORM, hidden)
        yield from self.mlp.modules(hidden)


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    hidden: int
    layers: tuple[Layer, ...]
    tied: bool
    """What the config asks for. A checkpoint that stores a different head overrules it."""

    @property
    def norm(self) -> Norm:
        return self.layers[-1].norm

    @property
    def window(self) -> int | None:
        return next((w for layer in self.layers if (w := layer.attention.window)), None)


def layer_scope(index: int) -> str:
    return f"layers.{index}."
