"""Applying a recipe to a model's matrices, before any target fits the result to its format."""

from dataclasses import replace

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD, ROUTER
from jaxconv.model.model import Modules
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe, Settings


def specific_settings(model: Modules, recipe: Recipe) -> dict[str, Settings]:
    """For each matrix, what the recipe says of it beyond the general options."""
    names = {
        module: _names(model, module)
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


def _names(model: Modules, module: str) -> tuple[str, ...]:
    if module == HEAD and model.tied:
        return (module,)  # the stored name is the embedding's
    source = model.origins[module].source
    return module, source, f"{source}.weight"
