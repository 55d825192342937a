"""Applying a recipe to a model's matrices, before any target fits the result to its format."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD, ROUTER
from jaxconv.model.model import Modules
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe, Settings
from jaxconv.scheme import Scheme


def specific_settings(
    model: Modules, recipe: Recipe, stored_as: Mapping[str, str] | None = None
) -> dict[str, Settings]:
    """For each matrix, what the recipe says of it beyond the general options.

    `stored_as` is for a format that has names of its own, which rules may then use too.
    """
    names = {
        module: (*_names(model, module), (stored_as or {}).get(module, module))
        for module, tensor in model.weights.items()
        if len(tensor.shape) == 2
    }
    for rule in recipe.rules:
        if not any(map(rule.matches, names.values())):
            raise JaxconvError(
                f'the rule with match = "{rule.match}" matches no matrix; '
                f"names look like {list(names)[1]}, and --dry-run lists them"
            )
    options = {
        HEAD: Settings(recipe.head_bits, recipe.head_block),
        EMBEDDING: Settings(recipe.embed_bits),
    }
    # Routers are tiny, and one flipped choice changes a token's whole path.
    options |= {module: Settings(bits=16) for module in names if module.endswith(ROUTER)}
    nothing = Settings()
    return {
        module: recipe.specific(names[module], options.get(module, nothing)) for module in names
    }


def following_source(settings: Settings, tensor: Tensor, quantized_source: bool) -> Settings:
    """In a quantized source, what the user left open stays as the source has it."""
    source = tensor.scheme
    if source is None:
        return settings.over(Settings(bits=16)) if quantized_source else settings
    own = Settings(source.bits, source.block, source.symmetric)
    if replace(settings, scale_bits=None).over(own) == own:
        return settings.over(own)
    return settings.over(Settings(source.bits))


def overflow(tensor: Tensor, scheme: Scheme, advice: str = "") -> JaxconvError:
    problem = "has a weight" if scheme.is_float else "needs a scale"
    message = f"tensor {tensor.name} {problem} too large for {scheme.float_type}"
    return JaxconvError(f"{message}; {advice}" if advice else message)


def with_source_scales(
    tensor: Tensor, scheme: Scheme, settings: Settings, notes: list[str]
) -> Scheme:
    """For a module that keeps its codes."""
    assert tensor.scheme
    if (settings.scale_bits or 32) < tensor.scheme.scale_bits:
        notes.append("the source's scales are rounded to fp16, as asked")
    return replace(scheme, scale_bits=settings.scale_bits or tensor.scheme.scale_bits)


def with_scales_widened(
    module: str, tensor: Tensor, scheme: Scheme, settings: Settings, notes: list[str]
) -> Scheme:
    """For a module that overflowed, in a format that has float32 scales too."""
    if settings.scale_bits or scheme.is_float:
        narrow = not scheme.is_float and scheme.scale_bits == 16
        raise overflow(tensor, scheme, "use --scale-bits 32" * narrow)
    notes.append(f"{module} has fp32 scales: its weights are too large for fp16 ones")
    return replace(scheme, scale_bits=32)


def rounding_method(recipe: Recipe, schemes: Iterable[Scheme], advice: str) -> str:
    """For the matrices that are not calibrated. `schemes` are those that hqq would have to fit."""
    if recipe.method != "hqq":
        return "rtn"
    if any(scheme.symmetric or scheme.grid == "zero point" for scheme in schemes):
        raise JaxconvError(f"hqq moves each block's offset, and this scheme has none; {advice}")
    return "hqq"


def sampling_settings(generation: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the model's maker gives a usable value."""
    return {
        key: value
        for key in ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
        if type(value := generation.get(key, 0)) in (int, float) and 0 < value < 2**31
    }


def _names(model: Modules, module: str) -> tuple[str, ...]:
    if module == HEAD and model.tied:
        return (module,)  # the stored name is the embedding's
    source = model.origins[module].source
    return module, source, f"{source}.weight"
