"""The model that an output stores, and whether its weights are the source's, rounded."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import jax
import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.model.loading import load, row_ranges
from jaxconv.model.model import Model, Modules
from jaxconv.model.rounded import span_of
from jaxconv.model.tensor import Tensor
from jaxconv.recipe import Recipe
from jaxconv.scheme import Scheme
from jaxconv.targets.codes import can_keep, folds_order, regroup
from jaxconv.targets.output import Runnable, Stored
from jaxconv_kernels import fusion
from jaxconv_kernels.errors import beyond_rounding, sign_agreement

Planned = TypeVar("Planned", bound=Modules)

_MOST_FLIPPED = 0.3  # of unrelated weights, half are


def stored_model(source: Model, output: Runnable, recipe: Recipe) -> Model:
    """Kept codes are told by the stored schemes: an earlier release may have chosen others."""
    contents, kept = output.contents(source), []
    for module, tensor in source.weights.items():
        movable = output.reorders_inputs and tensor is not source.weights[EMBEDDING]
        if module in contents and can_keep(
            tensor, contents[module].scheme, may_reorder=movable or folds_order(module)
        ):
            kept.append(module)
    return with_stored_weights(regroup(source, kept), contents, recipe)


def with_stored_weights(
    planned: Planned, contents: Mapping[str, Stored], recipe: Recipe
) -> Planned:
    """`planned` with the stored weights in place of its own. Raises unless they are the same."""
    weights, biases = dict(planned.weights), dict(planned.biases)
    for module, source in planned.weights.items():
        stored = contents.get(module)
        if stored is None and module == EMBEDDING and planned.tied:
            weights[module] = contents[HEAD].weight if HEAD in contents else source
            continue
        if stored is None or stored.weight.shape != source.shape:
            raise JaxconvError(f"the output has no {module} of shape {list(source.shape)}")
        weights[module] = stored.weight
        if recipe.calibrated:
            _check_signs(stored.weight, source, f"the weights of {module}")
        elif wrong := _count_wrong(stored, source, recipe.method == "hqq"):
            raise JaxconvError(f"{wrong:,} weights of {module} are not the source's, rounded")
        if recipe.calibrated and module in biases and stored.bias:
            _check_signs(stored.bias, biases[module], f"the biases of {module}")
            biases[module] = stored.bias
            continue
        bias = 0 if stored.bias is None else stored.bias.read(0, stored.bias.rows)[0].ravel()
        if np.any(bias != (0 if module not in biases else planned.bias(module))):
            raise JaxconvError(f"the bias of {module} is not the source's")
    return replace(planned, weights=weights, biases=biases)


def _check_signs(stored: Tensor, source: Tensor, what: str) -> None:
    """Calibration rescales weights and moves them past their nearest level, but not far."""
    pairs = ((load(stored, *rows), load(source, *rows)) for rows in row_ranges(source))
    kept, flipped = np.sum([sign_agreement(*pair) for pair in pairs], axis=0)
    if flipped > _MOST_FLIPPED * (kept + flipped):
        raise JaxconvError(f"{what} do not resemble the source's")


def _count_wrong(stored: Stored, source: Tensor, shifted: bool) -> int:
    scheme, shift = stored.scheme, float(shifted and not stored.scheme.symmetric)
    if scheme.grid != "free":  # these are searched for, and may be stretched to hold zero
        scheme, shift = replace(scheme, symmetric=True), 1 + 2**scheme.bits / 32
    count = _counter(scheme, span_of(scheme, source.columns), shift)
    ranges = row_ranges(source)
    return sum(int(count(load(stored.weight, *rows), load(source, *rows))) for rows in ranges)


@lru_cache(maxsize=64)
def _counter(scheme: Scheme, block: int, shift: float) -> Any:
    grid: dict[str, Any] = {"bits": scheme.bits, "block": block, "symmetric": scheme.symmetric}
    return fusion.jit(partial(beyond_rounding, **grid, shift=shift), jax.default_backend())
