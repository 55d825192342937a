"""Applying a recipe to a model's matrices, before any target fits the result to its format."""

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe, Settings


def specific_settings(model: Model, recipe: Recipe) -> dict[str, Settings]:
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
    nothing = Settings()
    return {
        module: recipe.specific(names[module], options.get(module, nothing)) for module in names
    }


def _names(model: Model, module: str) -> tuple[str, ...]:
    if module == HEAD and model.tied:
        return (module,)  # the stored name is the embedding's
    stored = model.weights[module].name
    return module, stored, stored.removesuffix(".weight")
