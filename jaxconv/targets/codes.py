"""Carrying a quantized source's codes into the output unchanged."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from jaxconv.families.architecture import DOWN, EMBEDDING, GATE, HEAD, MLP, UP
from jaxconv.model.model import Model, Modules
from jaxconv.model.rounded import KEEP, rounded
from jaxconv.model.tensor import Tensor
from jaxconv.model.weighted import weighted
from jaxconv.scheme import Scheme

_DOWN, _GATE, _UP = (name.removeprefix(MLP) for name in (DOWN, GATE, UP))


@dataclass(frozen=True)
class Schemes:
    matrices: dict[str, Scheme]
    """By module. The embedding is absent when the runtime is to read it from the head."""
    kept: list[str]
    """The modules that keep the source's codes."""
    notes: list[str]
    rounding: str
    """The method for matrices that reach the engine as floats."""
    widened: Collection[str] = ()
    """The modules, those of encoders among them, whose scales are known to overflow float16."""

    @cached_property
    def _kept(self) -> frozenset[str]:
        return frozenset(self.kept)

    def method(self, module: str) -> str:
        return KEEP if module in self._kept else self.rounding


def can_keep(tensor: Tensor, scheme: Scheme, *, may_reorder: bool) -> bool:
    """Whether `scheme` holds the tensor's codes: as wide or wider, in blocks that nest in its."""
    if tensor.regrouped and may_reorder:
        tensor = tensor.regrouped.tensor
    source = tensor.scheme
    if source is None or not tensor.has_codes or scheme.is_float:
        return False
    nested = (source.block or tensor.columns) % (scheme.block or tensor.columns) == 0
    if scheme.grid == "nested" or (scheme.grid == "ggml" and source.bits == 8):
        return False  # the one would round every scale, and the other lacks the code -128
    has_offsets = not scheme.symmetric and (
        scheme.grid != "zero point" or source.grid == scheme.grid
    )
    return nested and scheme.bits >= source.bits and (source.symmetric or has_offsets)


def folds_order(module: str) -> bool:
    """Whether the module's columns can be reordered with no help from the graph."""
    return module.endswith(_DOWN)


def regroup(model: Model, kept: Collection[str]) -> Model:
    """Reorder the columns of those kept matrices whose groups are scattered, and their inputs.

    An MLP's inner channels belong to it alone, so its first layers can produce them in the new
    order. Any other input is shared or split into heads, and the graph has to reorder it.
    """
    weights, biases = dict(model.weights), dict(model.biases)
    columns, rows = {}, {}
    for module in kept:
        if regrouped := weights[module].regrouped:
            weights[module], columns[module] = regrouped.tensor, regrouped.order
    folded = [module for module in columns if folds_order(module)]
    for module in folded:
        for producer in (module.removesuffix(_DOWN) + end for end in (_GATE, _UP)):
            for tensors in (weights, biases):
                if producer in tensors:
                    tensors[producer] = tensors[producer].take(columns[module])
                    rows[producer] = columns[module]
    gathered = frozenset(columns) - frozenset(folded)
    return replace(
        model,
        weights=weights,
        biases=biases,
        row_orders=rows,
        column_orders=columns,
        gathered=gathered,
    )


def with_gains_used(model: Model, schemes: Schemes) -> tuple[Model, Schemes]:
    """Those schemes whose grids are searched for anyway weight the search by the norms' gains."""
    views = {
        module: view
        for module, scheme in schemes.matrices.items()
        if scheme.grid == "nested"
        and schemes.method(module) == "rtn"
        and (view := weighted(model, module, scheme))
    }
    return replace(model, weights={**model.weights, **views}), replace(
        schemes, kept=[*schemes.kept, *views]
    )


def stored_view(model: Model, schemes: Schemes) -> Model:
    """The model as an output would hold it, computed when it is read."""
    model, schemes = with_gains_used(model, schemes)
    weights, kept = dict(model.weights), set(schemes.kept)
    for module, scheme in schemes.matrices.items():
        if module not in kept:
            weights[module] = rounded(weights[module], scheme, schemes.rounding)
    if EMBEDDING not in schemes.matrices:
        weights[EMBEDDING] = weights[HEAD]
    return replace(model, weights=weights)


def describe(model: Modules, schemes: dict[str, Scheme], kept: Collection[str]) -> list[str]:
    """What happens to a quantized source, in a line for each outcome."""
    quantized = {module for module in schemes if model.weights[module].scheme}
    if not quantized:
        return []
    floats = {module for module, scheme in schemes.items() if scheme.is_float}
    outcomes = {
        "repacked with the source's codes unchanged": kept,
        "dequantized and quantized anew": quantized - floats - set(kept),
        "dequantized to floats": quantized & floats,
        "left as floats, as in the source": floats - quantized,
    }
    return [
        f"{len(modules)} of {len(schemes)} matrices {outcome}"
        for outcome, modules in outcomes.items()
        if modules
    ]
