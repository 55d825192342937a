"""Each tensor's type: the mixes that llama.cpp's quantizer makes, under a recipe's rules."""

from collections import Counter
from collections.abc import Collection

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD, Architecture
from jaxconv.model.model import Model
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe, Settings
from jaxconv.targets.codes import Schemes, can_keep, describe, folds_order
from jaxconv.targets.gguf.entries import Entry, gather
from jaxconv.targets.gguf.graphs import choose_graph
from jaxconv.targets.gguf.types import SCHEMES, block_length, own_type
from jaxconv.targets.settings import overflow, rounding_method, specific_settings

_DEFAULT = "Q4_K_M"
_BY_BITS = {4: "Q4_K_M", 5: "Q5_K_M", 6: "Q6_K", 8: "Q8_0", 16: "F16", 32: "F32"}
# For rows that are no whole blocks of the type.
_FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def asked_mix(recipe: Recipe) -> str | None:
    return recipe.type.upper() if recipe.type else _with_bits(recipe.bits) if recipe.bits else None


def choose_schemes(model: Model, recipe: Recipe, widened: Collection[str]) -> Schemes:
    graph, asked = choose_graph(model), asked_mix(recipe)
    entries = gather(model, graph, shared=False) if recipe.rules else ()
    stored_as = {module: f"{entry.name}.weight" for entry in entries for module in entry.modules}
    specific = specific_settings(model, recipe, stored_as)
    if any(rule.settings != Settings(rule.settings.bits) for rule in recipe.rules):
        raise JaxconvError("for gguf a rule sets only `bits`; the type decides the rest")
    apart = recipe.separate_embed or specific[EMBEDDING].bits not in (None, specific[HEAD].bits)
    follows = asked is None and any(tensor.scheme for tensor in model.weights.values())
    matrices, kept, unfit = {}, [], Counter[tuple[str, str]]()
    for entry in gather(model, graph, model.tied and graph.shares_head and not apart):
        tensors = {module: model.weights[module] for module in entry.modules}
        first = tensors[entry.modules[0]]
        if len(first.shape) == 1:
            continue
        if entry.kind == "ffn_gate_inp":
            wanted = "F32"
        elif bits := max(specific[module].bits or 0 for module in tensors):
            wanted = _like(bits, asked or _DEFAULT, first)
        elif follows:
            wanted = max(map(_holding, tensors.values()), key=lambda name: SCHEMES[name].bits)
        else:
            wanted = _in_mix(asked or _DEFAULT, entry, model.architecture)
            wanted = _like(16, wanted, first) if recipe.bits == 16 else wanted
        name = wanted
        while first.columns % block_length(name):
            name = _FALLBACKS.get(name, "F16")
        unfit[wanted, name] += 1
        for module, tensor in tensors.items():
            matrices[module] = scheme = SCHEMES[name]
            if module in widened:
                raise overflow(tensor, scheme, "use --type bf16")
            if own_type(tensor) == name or can_keep(
                tensor, scheme, may_reorder=folds_order(module)
            ):
                kept.append(module)
    notes = describe(model, matrices, kept) + [
        f"{name} stands in for {wanted} in {count} of the tensors: "
        f"that needs rows in multiples of {block_length(wanted)}"
        for (wanted, name), count in unfit.items()
        if name != wanted
    ]
    main = SCHEMES[(asked or _DEFAULT).removesuffix("_M")]
    return Schemes(matrices, kept, notes, rounding_method(recipe, [main], "use q4_1 or q4_k_m"))


def _with_bits(bits: int) -> str:
    if bits not in _BY_BITS:
        raise JaxconvError(f"gguf is written with 4, 5, 6, 8, 16 or 32 bits, not {bits}")
    return _BY_BITS[bits]


def _like(bits: int, mix: str, tensor: Tensor) -> str:
    """The type of this width that is nearest in kind to the mix."""
    if bits in (4, 5) and mix.endswith(("_0", "_1")):
        return f"Q{bits}{mix[-2:]}"
    if bits == 16 and tensor.dtype == "bfloat16":
        return "BF16"
    return _with_bits(bits).removesuffix("_M")


def _holding(tensor: Tensor) -> str:
    """The least type that has room for a quantized source's own codes, or for its floats."""
    if name := own_type(tensor):
        return name
    if tensor.scheme is None or tensor.scheme.bits > 5:
        return _like(8 if tensor.scheme else 16, "", tensor)
    return f"Q{max(tensor.scheme.bits, 4)}_{int(not tensor.scheme.symmetric)}"


def _in_mix(mix: str, entry: Entry, architecture: Architecture) -> str:
    name, depth = mix.removesuffix("_M"), len(architecture.layers)
    if SCHEMES[name].bits > 6:
        return name
    if entry.layer is None:
        is_head = entry.modules == [HEAD]
        return "Q8_0" if is_head and architecture.hidden % 256 else "Q6_K" if is_head else name
    is_value = entry.kind in ("attn_v", "attn_qkv")
    if name == mix or not (is_value or entry.kind.startswith("ffn_down")):
        return name
    # The first and last eighth of the layers, and every third between them.
    if not depth // 8 <= entry.layer < 7 * depth // 8 or (entry.layer - depth // 8) % 3 == 2:
        return "Q6_K"
    # In the 70B models eight heads share each value, so that more bits there cost little.
    attention = architecture.layers[entry.layer].attention
    return "Q5_K" if is_value and depth == 80 and attention.kv_heads < attention.heads else name
