"""Fitting the schemes that a recipe asks for to what the runtime executes correctly."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.model.model import Model, Modules
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe, Settings
from jaxconv.scheme import Scheme
from jaxconv.targets.codes import Schemes, can_keep, describe
from jaxconv.targets.mnn.blocks import fit, is_portable
from jaxconv.targets.settings import (
    following_source,
    rounding_method,
    specific_settings,
    with_scales_widened,
    with_source_scales,
)

if TYPE_CHECKING:
    from jaxconv.model.encoders.ops import Sweep

# The runtime's embedding reader takes every other quantized width for 4 bits.
_EMBEDDING_WIDTHS = (4, 8, 16)


def choose_schemes(
    model: Modules, recipe: Recipe, widened: Collection[str], has_talker: bool = False
) -> Schemes:
    """`widened` names the modules whose scales are known to overflow float16."""
    specific = specific_settings(model, recipe)
    if has_talker or speaks(model, recipe):
        if specific[EMBEDDING].bits not in (None, 16):
            raise JaxconvError("MNN's talker needs a 16-bit embedding; drop `embed_bits`")
        specific[EMBEDDING], recipe = Settings(16), replace(recipe, separate_embed=True)
    quantized = any(tensor.scheme for tensor in model.weights.values())
    wanted = {
        module: following_source(own.over(recipe.general), model.weights[module], quantized)
        for module, own in specific.items()
    }
    notes: list[str] = []
    head_bits = wanted[HEAD].scheme().bits
    if model.tied and not recipe.separate_embed and _can_share(specific, wanted, notes):
        del wanted[EMBEDDING]
    else:
        source = model.weights[EMBEDDING].scheme
        asked = specific[EMBEDDING].bits or (source.bits if source else 16)
        wanted[EMBEDDING] = replace(wanted[EMBEDDING], bits=_readable_width(asked))
        if asked not in _EMBEDDING_WIDTHS:
            notes.append(f"the embedding has {_readable_width(asked)} bits: {_unreadable(asked)}")

    matrices, kept = {}, []
    for module, settings in wanted.items():
        tensor = model.weights[module]
        is_embedding = tensor is model.weights[EMBEDDING]
        if specific[module].over(recipe.general).bits is None:
            settings = _sparing_codes(settings, tensor, is_embedding, notes)
        scheme = fit(settings.scheme(), tensor.columns, notes)
        if can_keep(tensor, scheme, may_reorder=not is_embedding):
            kept.append(module)
            scheme = with_source_scales(tensor, scheme, settings, notes)
        if recipe.legacy and not scheme.is_float:
            if settings.scale_bits == 16:
                raise JaxconvError("MNN 3.4 has no fp16 scales; drop `scale_bits`")
            scheme = replace(scheme, scale_bits=32)
        if module in widened:
            scheme = with_scales_widened(module, tensor, scheme, settings, notes)
        matrices[module] = scheme
    if EMBEDDING not in matrices and head_bits not in _EMBEDDING_WIDTHS:
        notes.append(f"the tied head has {matrices[HEAD].bits} bits: {_unreadable(head_bits)}")
    rounding = rounding_method(recipe, (matrices[m] for m in matrices.keys() - kept), "drop `sym`")
    notes = [*describe(model, matrices, kept), *dict.fromkeys(notes)]
    return Schemes(matrices, kept, notes, rounding, widened)


def encoder_schemes(
    encoder: Modules, recipe: Recipe, widened: Collection[str], kernels: Mapping[str, "Sweep"]
) -> Schemes:
    scale_bits = 32 if recipe.legacy else recipe.scale_bits
    settings = Settings(recipe.visual_bits or 8, recipe.visual_block, recipe.visual_sym, scale_bits)
    matrices: dict[str, Scheme] = {}
    notes: list[str] = []
    for module, tensor in encoder.weights.items():
        if module in kernels:  # the runtime's integer kernels are for matrices
            scheme = Scheme(32 if kernels[module].depthwise else max(settings.scheme().bits, 16))
        elif len(tensor.shape) == 2:
            scheme = fit(settings.scheme(), tensor.columns, notes)
        else:
            continue
        if module in widened:
            scheme = with_scales_widened(module, tensor, scheme, settings, notes)
        matrices[module] = scheme
    return Schemes(matrices, [], notes, "rtn")


def speaks(model: Modules, recipe: Recipe) -> bool:
    """The runtime reads a talker's embedding with the settings of the language model's."""
    media = model.family.media if isinstance(model, Model) else None
    return bool(media and media.speaks and not recipe.text_only)


def _can_share(
    specific: dict[str, Settings], wanted: dict[str, Settings], notes: list[str]
) -> bool:
    """Whether a tied head can serve as the embedding, once widened if the user left that open."""
    bits = wanted[HEAD].scheme().bits
    if specific[EMBEDDING].bits:
        return specific[EMBEDDING].bits == bits and bits in _EMBEDDING_WIDTHS
    if bits in _EMBEDDING_WIDTHS:
        return True
    if specific[HEAD].bits or bits > 16:
        notes.append(f"the embedding has a file of its own: {_unreadable(bits)}")
        return False
    wanted[HEAD] = replace(wanted[HEAD], bits=_readable_width(bits))
    return True


def _unreadable(bits: int) -> str:
    return f"MNN cannot read {bits}-bit embeddings"


def _readable_width(bits: int) -> int:
    return next((width for width in _EMBEDDING_WIDTHS if width >= bits), 16)


def _sparing_codes(
    settings: Settings, tensor: Tensor, is_embedding: bool, notes: list[str]
) -> Settings:
    """More bits for a source's codes that some CPU would misread. A new block would round them."""
    scheme = settings.scheme()
    if is_portable(scheme, tensor.columns) or not can_keep(tensor, scheme, may_reorder=True):
        return settings
    assert tensor.scheme
    if is_portable(replace(scheme, bits=5), tensor.columns):
        bits, what = (8, "the embedding's codes") if is_embedding else (5, "codes")
        notes.append(f"{what} take {bits} bits: MNN misreads 4-bit blocks of 16 on some phones")
        return replace(settings, bits=bits)
    if scheme.block != tensor.scheme.block:
        return settings
    notes.append(f"weights get 8 bits: MNN cannot run the source's blocks of {scheme.block}")
    return replace(settings, bits=8, block=None)
