"""llama.cpp's architectures: what each computes, and what it calls its tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture
from jaxconv.model.model import Model
from jaxconv.sources.gguf import conventions
from jaxconv.sources.gguf.conventions import ALL_FUSED, FUSED_QKV, LAYER_NAMES
from jaxconv.targets import features as has
from jaxconv.targets.features import Kind, choose_kind, features_of

RUNTIME = "llama.cpp"
_WINDOW_ROPE = "a RoPE of their own for the sliding layers"
_FUSED = "fused gate and up projections"


@dataclass(frozen=True)
class Graph(Kind):
    names: Mapping[str, str] = field(default_factory=lambda: LAYER_NAMES)
    """Inside a layer. Modules given one name are its rows, in the decoder's order."""
    paired_rotation: bool = False
    """Whether RoPE turns neighbouring channels together, in place of a head's two halves."""
    shares_head: bool = True
    """Whether the embedding can stand in for a head that is left out."""
    windows: int = 0
    """The usual period of sliding layers, if it has any."""
    always_biased: bool = False


_USUAL = {has.UNTIED, has.GROUPED, has.YARN, _FUSED}
_BIASES = {has.QKV_BIAS, has.OUTPUT_BIAS, has.MLP_BIAS}
_FACTORS = {has.ROPE_FACTORS, has.LLAMA3_ROPE, has.LONG_ROPE}
_GEMMA = {has.GATED_GELU_TANH, has.OUTPUT_NORMS, has.SCALED_EMBEDDING}
_QWEN3 = {has.GATED_SILU, has.HEAD_NORMS}
_QWEN3_ALLOWS = _USUAL | {has.ODD_HEADS, has.QKV_BIAS}
_CENTRED = {has.PLAIN_GELU, has.PLAIN_GELU_TANH, has.PARTIAL_ROPE, *_USUAL, *_BIASES}

# Where two fit, the first is the one that llama.cpp's own converter would write.
GRAPHS = (
    Graph(
        "chatglm",
        {has.GATED_SILU, has.PARTIAL_ROPE, has.QKV_BIAS},
        _USUAL,
        ALL_FUSED,
        paired_rotation=True,
    ),
    Graph("phi3", {has.GATED_SILU, _FUSED}, _USUAL | {has.PARTIAL_ROPE, has.LONG_ROPE}, ALL_FUSED),
    Graph("qwen2", {has.GATED_SILU, has.QKV_BIAS}, _USUAL),
    Graph(
        "llama",
        {has.GATED_SILU},
        _USUAL | _BIASES | _FACTORS | {has.ODD_HEADS},
        paired_rotation=True,
    ),
    Graph("openelm", {*_QWEN3, has.UNEVEN}, {has.GROUPED, has.ODD_HEADS, _FUSED}, FUSED_QKV),
    Graph("qwen3", _QWEN3, _QWEN3_ALLOWS),
    Graph("qwen3moe", {*_QWEN3, has.EXPERTS}, _QWEN3_ALLOWS),
    Graph(
        "gemma2", {*_GEMMA, has.SOFT_CAP, has.LOGIT_CAP}, {has.GROUPED, has.ODD_HEADS}, windows=2
    ),
    Graph(
        "gemma3",
        {*_GEMMA, has.HEAD_NORMS},
        {has.GROUPED, has.ODD_HEADS, has.UNTIED, has.LOGIT_CAP, _WINDOW_ROPE},
        windows=conventions.GEMMA3_WINDOW_PERIOD,
    ),
    Graph("phi2", {has.LAYER_NORM, has.ONE_NORM, has.HEAD_BIAS}, _CENTRED, shares_head=False),
    Graph(
        "gptneox",
        {has.LAYER_NORM},
        _CENTRED | {has.PARALLEL},
        FUSED_QKV,
        shares_head=False,
        always_biased=True,
    ),
    Graph("baichuan", {has.GATED_SILU, has.ALIBI}, {has.UNTIED}, shares_head=False),
)


def choose_graph(model: Model) -> Graph:
    architecture = model.architecture
    features = features_of(architecture, model.tied) - {has.QUERY_GAIN}
    gate, up = (model.origins.get(parts.layer_scope(0) + name) for name in (parts.GATE, parts.UP))
    if gate and up and gate.source == up.source:
        features.add(_FUSED)
    return choose_kind(GRAPHS, features.union(_quirks(architecture)), RUNTIME)


def window_period(architecture: Architecture) -> int | None:
    """The last layer of each period sees everything. None if the layers have no such pattern."""
    slides = [bool(layer.attention.window) for layer in architecture.layers]
    period = [*slides, False].index(False) + 1
    return period if slides == [(n + 1) % period > 0 for n in range(len(slides))] else None


def _quirks(architecture: Architecture) -> Iterator[str]:
    """llama.cpp knows some things by a model's depth, and cannot be told them."""
    depth, attention = len(architecture.layers), architecture.layers[0].attention
    is_gemma, gain = architecture.layers[0].output_norms, 1.0
    largest = (
        conventions.GEMMA3_27B_LAYERS if attention.head_norm else conventions.GEMMA2_27B_LAYERS
    )
    if is_gemma and depth == largest:
        gain = (attention.head_dim / (architecture.hidden // attention.heads)) ** 0.5
    if abs(attention.query_gain - gain) > 1e-6:
        yield has.QUERY_GAIN
    if attention.rope is None and depth != 40:
        yield "ALiBi in other than 40 layers"
    if is_gemma and window_period(architecture) is None:
        yield "sliding layers in no regular pattern"
    near = [each.attention.rope for each in architecture.layers if each.attention.window]
    if is_gemma and attention.head_norm and near:
        yield "a scaled RoPE in sliding layers" if near[0] and near[0].scaling else _WINDOW_ROPE
