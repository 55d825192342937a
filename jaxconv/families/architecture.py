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

ATTENTION_NORM, ATTENTION_OUTPUT_NORM = "attention_norm", "attention_output_norm"
QUERY, KEY, VALUE, OUTPUT = (f"self_attn.{letter}_proj" for letter in "qkvo")
QUERY_NORM, KEY_NORM = "self_attn.q_norm", "self_attn.k_norm"
MLP_NORM, MLP_OUTPUT_NORM = "mlp_norm", "mlp_output_norm"
MLP = "mlp"
GATE, UP, DOWN = (f"{MLP}.{word}_proj" for word in ("gate", "up", "down"))
ROUTER = "mlp.gate"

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
    centred: bool = False
    """LayerNorm, with a bias, in place of RMS norm."""
    plus_one: bool = False
    """The stored weight is the gain less one."""

    def module(self, name: str, width: int) -> Module:
        return Module(name, (width,), self.centred)


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    rope: Rope | None
    """None stands for ALiBi."""
    window: int | None = None
    head_norm: Norm | None = None
    """Applied to each head's query and key, before RoPE."""
    qkv_bias: bool = False
    output_bias: bool = False
    query_gain: float = 1.0
    """On top of dividing by the root of `head_dim`."""
    log_gain_from: int | None = None
    """Past this many tokens, a query grows with the logarithm of its position."""
    soft_cap: float | None = None

    def modules(self, hidden: int) -> Iterator[Module]:
        for name, heads in ((QUERY, self.heads), (KEY, self.kv_heads), (VALUE, self.kv_heads)):
            yield Module(name, (heads * self.head_dim, hidden), self.qkv_bias)
        if self.head_norm:
            yield from (self.head_norm.module(n, self.head_dim) for n in (QUERY_NORM, KEY_NORM))
        yield Module(OUTPUT, (hidden, self.heads * self.head_dim), self.output_bias)

    def alibi_slopes(self) -> list[float]:
        """A geometric series for a power of two; further heads fall between its terms."""
        whole = 1 << (self.heads.bit_length() - 1)
        steps = [*range(1, whole + 1), *(head + 0.5 for head in range(self.heads - whole))]
        return [2 ** (-8 * step / whole) for step in steps]


@dataclass(frozen=True)
class Mlp:
    width: int
    activation: Activation
    bias: bool = False
    gated: bool = True

    def modules(self, hidden: int) -> Iterator[Module]:
        if self.gated:
            yield Module(GATE, (self.width, hidden), self.bias)
        yield Module(UP, (self.width, hidden), self.bias)
        yield Module(DOWN, (hidden, self.width), self.bias)


@dataclass(frozen=True)
class Experts:
    """Each token goes through the `chosen` MLPs to which a softmax router gives most weight."""

    count: int
    chosen: int
    normalize: bool
    mlp: Mlp

    def modules(self, hidden: int) -> Iterator[Module]:
        yield Module(ROUTER, (self.count, hidden))
        for expert in range(self.count):
            for module in self.mlp.modules(hidden):
                yield Module(expert_module(expert, module.name), module.shape, module.bias)


@dataclass(frozen=True)
class Layer:
    norm: Norm
    attention: Attention
    mlp: Mlp | Experts
    mlp_input: Literal["attention's output", "layer's input", "attention's input"] = (
        "attention's output"
    )
    """The last two run attention and MLP in parallel; the very last shares their norm."""
    output_norms: bool = False
    """A further norm after attention and after the MLP."""
    normed_residual: float | None = None
    """If set, the residual is the norm's output times this, instead of its input."""

    def modules(self, hidden: int) -> Iterator[Module]:
        yield self.norm.module(ATTENTION_NORM, hidden)
        yield from self.attention.modules(hidden)
        if self.output_norms:
            yield self.norm.module(ATTENTION_OUTPUT_NORM, hidden)
        if self.mlp_input != "attention's input":
            yield self.norm.module(MLP_NORM, hidden)
        yield from self.mlp.modules(hidden)
        if self.output_norms:
            yield self.norm.module(MLP_OUTPUT_NORM, hidden)


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    hidden: int
    layers: tuple[Layer, ...]
    """In the order that they run."""
    tied: bool
    """What the config asks for. A checkpoint that stores a different head overrules it."""
    context: int
    """The most tokens that it is meant for."""
    repeats: int = 1
    """How many layers in a row share one stored layer."""
    embedding_gain: float = 1.0
    head_bias: bool = False
    unit_head: bool = False
    """Each row of the head is scaled to length one."""
    logit_cap: float | None = None
    prefix: bool = False
    """GLM's scheme: the prompt but for its last token sees itself whole, and then position on the
    first axis stands still while that on the second counts."""
    overflows_fp16: bool = False
    """Activations are known to exceed float16."""

    @property
    def norm(self) -> Norm:
        return self.layers[-1].norm

    @property
    def window(self) -> int | None:
        return next((w for layer in self.layers if (w := layer.attention.window)), None)


def layer_scope(index: int) -> str:
    return f"layers.{index}."


def scoped(module: str, layer: int | None, expert: int | None) -> str:
    """The model's name for a module of a layer, or of one of its experts."""
    module = module if expert is None else expert_module(expert, module)
    return module if layer is None else layer_scope(layer) + module


def expert_module(expert: int, module: str) -> str:
    """From the name of a dense MLP's module to that of an expert's."""
    return f"{MLP}.experts.{expert}{module.removeprefix(MLP)}"
