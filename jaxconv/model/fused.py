"""Finding a layer's modules inside tensors that hold several of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxconv.families.architecture import KEY, QUERY, VALUE, Layer, Module
from jaxconv.families.family import Names
from jaxconv.model.tensor import FilePlane, Tensor, row_bytes

_STACKED = re.compile(r"(.*\.experts)\.(gate_up|down)_proj")


@dataclass(frozen=True)
class Placement:
    """`module` is these rows, or all, of the checkpoint's `source`, which has `total` rows."""

    module: Module
    source: str
    total: int
    rows: Sequence[int] | None = None


def placements(layer: Layer, hidden: int, names: Names) -> list[Placement]:
    modules = list(layer.modules(hidden))
    totals: dict[str, int] = {}
    starts = []
    for module in modules:
        source = names.in_layer(module.name)
        starts.append(totals.get(source, 0))
        totals[source] = starts[-1] + module.shape[0]

    result = []
    for module, start in zip(modules, starts, strict=True):
        source = names.in_layer(module.name)
        rows = _rows(layer, names, module, start, totals[source])
        result.append(Placement(module, source, totals[source], rows))
    return result


def _rows(
    layer: Layer, names: Names, module: Module, start: int, total: int
) -> Sequence[int] | None:
    count, attention = module.shape[0], layer.attention
    if module.name not in (QUERY, KEY, VALUE):
        return None if count == total else range(start, start + count)
    rows = np.arange(start, start + count).reshape(-1, attention.head_dim)
    if names.by_head:
        rows = np.arange(total).reshape(-1, 3, attention.head_dim)[:, start // count]
    if module.name != VALUE and attention.rope and attention.rope.stored_order:
        rows = rows[:, list(attention.rope.stored_order)]
    elif count == total:
        return None
    return tuple(rows.ravel().tolist())


def unstack_experts(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give each expert tensors of its own, where transformers has stacked them."""
    result = {}
    for name, tensor in tensors.items():
        match, plane = _STACKED.fullmatch(name), tensor.planes[0]
        if not (match and len(tensor.shape) == 3 and tensor.dtype and isinstance(plane, FilePlane)):
            result[name] = tensor
            continue
        parts = match[2].split("_")
        experts, rows, columns = tensor.shape[0], tensor.shape[1] // len(parts), tensor.shape[2]
        for expert in range(experts if tensor.size else 0):
            for index, part in enumerate(parts):
                start = row_bytes(plane) * (expert * len(parts) + index) // len(parts)
                own = replace(plane, offset=plane.offset + start, width=columns)
                own_name = f"{match[1]}.{expert}.{part}_proj.weight"
                result[own_name] = Tensor(own_name, (rows, columns), (own,))
    return result
