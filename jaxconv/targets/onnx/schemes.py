"""Fitting the schemes that a recipe asks for to what `MatMulNBits` executes."""

from collections.abc import Collection
from dataclasses import replace

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.model.model import Model
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe, Settings
from jaxconv.scheme import Scheme
from jaxconv.targets.codes import Schemes, can_keep, describe
from jaxconv.targets.settings import (
    following_source,
    rounding_method,
    specific_settings,
    with_scales_widened,
    with_source_scales,
)

_BLOCKS = (256, 128, 64, 32, 16)


def choose_schemes(model: Model, recipe: Recipe, widened: Collection[str]) -> Schemes:
    specific = specific_settings(model, recipe)
    quantized = any(tensor.scheme for tensor in model.weights.values())
    matrices, kept, notes = {}, [], list[str]()
    for module, own in specific.items():
        tensor, asked = model.weights[module], own.over(recipe.general)
        if module == EMBEDDING:
            head_bits = specific[HEAD].over(recipe.general).scheme().bits
            if model.tied and not recipe.separate_embed and own.bits in (None, head_bits):
                continue
            floats = 32 if recipe.bits == 32 else None if tensor.scheme else 16
            asked = replace(asked, bits=own.bits or floats)
        _check(asked)
        settings = following_source(asked, tensor, quantized)
        scheme = _fit(settings.scheme(), tensor, notes)
        if can_keep(tensor, scheme, may_reorder=tensor is not model.weights[EMBEDDING]):
            kept.append(module)
            scheme = with_source_scales(tensor, scheme, settings, notes)
        if module in widened:
            scheme = with_scales_widened(module, tensor, scheme, settings, notes)
        matrices[module] = scheme
    rounding = rounding_method(recipe, matrices.values(), "ONNX stores whole zero points")
    notes = [*describe(model, matrices, kept), *dict.fromkeys(notes)]
    return Schemes(matrices, kept, notes, rounding)


def _check(asked: Settings) -> None:
    if asked.bits not in (None, 4, 8, 16, 32):
        raise JaxconvError(f"onnx is written with 4, 8, 16 or 32 bits, not {asked.bits}")
    if asked.block not in (None, *_BLOCKS):
        raise JaxconvError(
            f"ONNX Runtime takes blocks of 16, 32, 64, 128 or 256, not {asked.block}"
        )


def _fit(scheme: Scheme, tensor: Tensor, notes: list[str]) -> Scheme:
    """A width or block that a quantized source suggests gives way to the next that holds it."""
    floats = Scheme(max(scheme.bits, 16), bfloat=tensor.dtype == "bfloat16" and scheme.bits < 32)
    if scheme.is_float:
        return floats
    columns, asked = tensor.columns, scheme.block or tensor.columns
    block = next((size for size in _BLOCKS if asked % size == 0 and columns % size == 0), None)
    if block != asked:
        chosen = f"have blocks of {block}" if block else "stay floats"
        notes.append(f"rows of {columns} {chosen}: blocks of {asked} do not fit them")
    if block is None:
        return floats
    return replace(scheme, bits=4 if scheme.bits <= 4 else 8, block=block, grid="zero point")
