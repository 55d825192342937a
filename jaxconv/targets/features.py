"""For runtimes that have a fixed graph for each kind of model: what a model asks of one.

Features are phrases for the user, so that a refusal can name the one that is in the way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import Architecture, Experts, Layer
from jaxconv.families.rope import Doubling, LongFrequencies, Rope, Stretch

LAYER_NORM = "LayerNorm"
HEAD_NORMS = "query and key norms"
OUTPUT_NORMS = "norms after attention and the MLP"
QKV_BIAS = "query, key and value biases"
OUTPUT_BIAS = "an attention output bias"
MLP_BIAS = "MLP biases"
HEAD_BIAS = "a bias in its head"
GATED_SILU, GATED_GELU_TANH = "a gated silu MLP", "a gated gelu_tanh MLP"
PLAIN_GELU, PLAIN_GELU_TANH = "a plain gelu MLP", "a plain gelu_tanh MLP"
EXPERTS = "experts"
PARALLEL, ONE_NORM = "attention and MLP in parallel", "one norm for attention and the MLP"
NORMED_RESIDUAL = "residuals taken after the norms"
PREFIX = "a prompt that sees itself whole"
ALIBI = "ALiBi"
PARTIAL_ROPE = "RoPE on only part of each head"
YARN, LONG_ROPE, ROPE_FACTORS = "YaRN", "LongRoPE", "a RoPE scaling that differs by frequency"
LLAMA3_ROPE = "Llama 3's RoPE scaling"
GROUPED = "fewer key heads than query heads"
ODD_HEADS = "heads that do not add up to its hidden size"
UNEVEN = "layers of different sizes"
UNTIED = "a head apart from its embedding"
SCALED_EMBEDDING = "scaled embeddings"
QUERY_GAIN = "an unusual attention scale"
SOFT_CAP, LOGIT_CAP = "a soft cap on attention", "a soft cap on logits"


@dataclass(frozen=True)
class Kind:
    """One of a runtime's graphs."""

    name: str
    needs: set[str]
    allows: set[str]


Chosen = TypeVar("Chosen", bound=Kind)


def choose_kind(kinds: Sequence[Chosen], features: set[str], runtime: str) -> Chosen:
    """The first that computes this model."""

    def obstacles(kind: Kind) -> list[str]:
        extra, lacking = features - kind.needs - kind.allows, kind.needs - features
        return [*(f"has {f}" for f in sorted(extra)), *(f"lacks {f}" for f in sorted(lacking))]

    nearest = min(kinds, key=lambda kind: (len(obstacles(kind)), -len(kind.needs)))
    nearest = next((kind for kind in kinds if not obstacles(kind)), nearest)
    if found := obstacles(nearest):
        raise JaxconvError(
            f"{runtime} cannot run this model. The nearest that it has is {nearest.name}, "
            f"but the model {' and '.join(found[:3])}; mnn and onnx take every model"
        )
    return nearest


def features_of(architecture: Architecture, tied: bool) -> set[str]:
    layers = set(architecture.layers)
    sizes = {(each.attention.heads, each.attention.kv_heads, each.mlp) for each in layers}
    switches = {
        HEAD_BIAS: architecture.head_bias,
        PREFIX: architecture.prefix,
        UNEVEN: len(sizes) > 1,
        UNTIED: not tied,
        SCALED_EMBEDDING: architecture.embedding_gain != 1,
        LOGIT_CAP: architecture.logit_cap,
    }
    own = {feature for layer in layers for feature in _of_layer(layer, architecture.hidden)}
    return own | {feature for feature, present in switches.items() if present}


def exact_length(
    architecture: Architecture, runtime: str, *, windows: bool = False
) -> tuple[int, list[str]]:
    """The context within which a runtime can do without what only long texts need, and a note."""
    limits = {}
    for attention in (layer.attention for layer in architecture.layers):
        if attention.window and not windows:
            limits["a sliding window"] = attention.window
        if attention.rope and isinstance(attention.rope.long_context, Stretch | Doubling):
            limits["dynamic NTK scaling"] = attention.rope.long_context.length
        if attention.log_gain_from:
            limits["log-n attention"] = attention.log_gain_from
    cause = min(limits, key=limits.__getitem__, default=None)
    if cause is None or limits[cause] > architecture.context:
        return architecture.context, []
    note = f"the context is {limits[cause]} tokens: past that it needs {cause}, which {runtime}"
    return limits[cause], [f"{note} does not apply to it"]


def _of_layer(layer: Layer, hidden: int) -> Iterator[str]:
    attention, mlp = layer.attention, layer.mlp
    if isinstance(mlp, Experts):
        yield EXPERTS
        if not mlp.normalize:
            yield "expert weights that are not normalized"
        mlp = mlp.mlp
    yield f"a {'gated' if mlp.gated else 'plain'} {mlp.activation} MLP"
    switches = {
        LAYER_NORM: layer.norm.centred,
        HEAD_NORMS: attention.head_norm,
        OUTPUT_NORMS: layer.output_norms,
        QKV_BIAS: attention.qkv_bias,
        OUTPUT_BIAS: attention.output_bias,
        MLP_BIAS: mlp.bias,
        PARALLEL: layer.mlp_input == "layer's input",
        ONE_NORM: layer.mlp_input == "attention's input",
        NORMED_RESIDUAL: layer.normed_residual,
        ALIBI: attention.rope is None,
        PARTIAL_ROPE: attention.rope and attention.rope.channels < attention.head_dim,
        GROUPED: attention.kv_heads < attention.heads,
        ODD_HEADS: attention.heads * attention.head_dim != hidden,
        QUERY_GAIN: attention.query_gain != 1,
        SOFT_CAP: attention.soft_cap,
    }
    yield from (feature for feature, present in switches.items() if present)
    if attention.rope and (scaling := rope_feature(attention.rope)):
        yield scaling


def rope_feature(rope: Rope) -> str | None:
    """None if every frequency is the plain one, divided by the same factor."""
    long = rope.long_context
    if isinstance(long, LongFrequencies) and long.frequencies != rope.frequencies:
        return LONG_ROPE
    if not rope.scaling or rope.scaling["type"] == "linear":
        return None
    return {"yarn": YARN, "llama3": LLAMA3_ROPE}.get(rope.scaling["type"], ROPE_FACTORS)
