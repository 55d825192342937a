"""One scheme for every linear layer of a checkpoint, and one float type for the rest."""

from collections.abc import Collection
from dataclasses import replace

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import DOWN, EMBEDDING, HEAD, OUTPUT, Mlp
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.scheme import Scheme
from jaxconv.targets.codes import Schemes, can_keep, describe
from jaxconv.targets.settings import overflow, rounding_method
from jaxconv.targets.trtllm.config import RUNTIME, choose_model

_TILE = 64  # of its integer kernels, along both axes


def splits_columns(module: str) -> bool:
    return module.endswith((OUTPUT, DOWN))


def choose_schemes(model: Model, recipe: Recipe, widened: Collection[str]) -> Schemes:
    choose_model(model)
    bits, ranks, sm = recipe.bits or 16, recipe.tp or 1, recipe.sm
    if bits not in (4, 8, 16, 32):
        raise JaxconvError(f"trtllm is written with 4, 8, 16 or 32 bits, not {bits}")
    if recipe.block or recipe.sym is False:
        raise JaxconvError("trtllm has one symmetric scale for each row; drop `block` and `sym`")
    if sm and not (75 <= sm <= 90 or sm >= 120):
        raise JaxconvError(
            f"`sm` must be 75 to 90, or 120 and up: the layout for {sm} is not settled"
        )
    _check_split(model, ranks, is_float=bits > 8)
    is_bfloat = model.weights[EMBEDDING].dtype == "bfloat16" and bits < 32
    floats = Scheme(max(bits, 16), bfloat=is_bfloat and (sm is None or sm >= 80))
    matrices, kept = {}, []
    for module, tensor in model.weights.items():
        scheme = floats
        if bits <= 8 and tensor.shape[1:] and module not in (EMBEDDING, HEAD):
            block = tensor.columns // ranks if ranks > 1 and splits_columns(module) else 0
            scheme = replace(floats, bits=bits, block=block, symmetric=True, grid="peak")
            kept += [module] * can_keep(tensor, scheme, may_reorder=False)
        if module in widened:
            raise overflow(tensor, scheme, "use --bits 32")
        if tensor.shape[1:]:
            matrices[module] = scheme
    notes = describe(model, matrices, kept)
    if is_bfloat and not floats.bfloat:
        notes.append(f"floats are float16: SM {sm} has no bfloat16")
    rounding = rounding_method(recipe, matrices.values(), f"{RUNTIME}'s scales are symmetric")
    return Schemes(matrices, kept, notes, rounding)


def _check_split(model: Model, ranks: int, *, is_float: bool) -> None:
    layer, hidden = model.architecture.layers[0], model.architecture.hidden
    heads, kv_heads, size = (
        layer.attention.heads,
        layer.attention.kv_heads,
        layer.attention.head_dim,
    )
    assert isinstance(layer.mlp, Mlp)
    if heads % ranks or layer.mlp.width % ranks or (kv_heads % ranks and ranks % kv_heads):
        raise JaxconvError(
            f"`tp` = {ranks} does not divide the model's {heads} heads, {kv_heads} key heads "
            f"and {layer.mlp.width} MLP channels"
        )
    lengths = (hidden, heads // ranks * size, 2 * max(kv_heads // ranks, 1) * size)
    for length in () if is_float else (*lengths, layer.mlp.width // ranks):
        if length % _TILE:
            raise JaxconvError(
                f"{RUNTIME}'s integer kernels need sizes that are multiples of {_TILE}, "
                f"and with `tp` = {ranks} one is {length}; use 16 bits, or a lower `tp`"
            )
