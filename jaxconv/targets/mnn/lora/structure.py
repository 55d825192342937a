"""Telling which module each linear operator is, in a graph whose names do not say.

Linear layers take turns: some read the residual stream, and one more combines their results and
writes back. How the readers' outputs flow into the writer gives their roles, where neither their
order nor their shapes would.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxconv.families import architecture as parts

Operator = Mapping[str, Any]

_MEASURING = {"Rank", "Shape", "Size"}
_ACTIVATING = {"UnaryOp", "ReLU", "ReLU6", "Sigmoid", "TanH"}


def modules_by_structure(operators: Sequence[Operator]) -> dict[str, Operator]:
    """Empty unless the graph is a stack of layers with attention and a gated MLP each."""
    flow = _Flow(operators)
    attentions: list[tuple[int, ...]] = []
    mlps: list[tuple[int, ...]] = []
    readers: set[int] = set()
    for linear, sources in flow.sources.items():
        if not sources or not readers.issuperset(sources):
            readers.add(linear)
        elif len(sources) == 3:
            attentions.append((*sources, linear))
        elif len(sources) == 2 and len(gates := flow.activated.intersection(sources)) == 1:
            mlps.append((*gates, *set(sources) - gates, linear))
        else:
            return {}
    heads = readers.difference(*attentions, *mlps)
    if len(attentions) != len(mlps) or len(heads) != 1:
        return {}

    roles = (parts.QUERY, parts.KEY, parts.VALUE, parts.OUTPUT, parts.GATE, parts.UP, parts.DOWN)
    modules = {parts.HEAD: operators[heads.pop()]}
    for layer, (attention, mlp) in enumerate(zip(attentions, mlps, strict=True)):
        for role, linear in zip(roles, (*attention, *mlp), strict=True):
            modules[parts.layer_scope(layer) + role] = operators[linear]
    return modules


class _Flow:
    """Follows each linear operator's output up to the next linear operators."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self.sources: dict[int, tuple[int, ...]] = {}
        """Those that reach each one, left operands first: attention gives query, key, value."""
        self.activated: set[int] = set()
        """Those whose output goes through an activation before it meets another's."""
        reaching: dict[int, tuple[int, ...]] = {}
        for index, operator in enumerate(operators):
            inputs = [reaching.get(tensor, ()) for tensor in operator.get("inputIndexes", [])]
            sources = tuple(dict.fromkeys(source for found in inputs for source in found))
            if operator["type"] == "Convolution":
                self.sources[index], sources = sources, (index,)
            elif operator["type"] in _MEASURING:
                sources = ()
            elif operator["type"] in _ACTIVATING and len(sources) == 1:
                self.activated.update(sources)
            elif operator.get("main", {}).get("opType") == "MUL_SILU":
                self.activated.update(*inputs[1:])
            reaching |= dict.fromkeys(operator.get("outputIndexes", []), sources)
