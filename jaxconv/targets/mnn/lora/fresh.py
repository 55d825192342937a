"""A model that is being converted, as the host of adapters."""

from collections.abc import Sequence

import numpy as np

from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.model.tensor import Rows, Tensor, compose_rows
from jaxconv.sources.lora import Adapter
from jaxconv.sources.lora.base import Base, bias_name
from jaxconv.targets.mnn.lora.branch import Site
from jaxconv.targets.mnn.lora.matching import MERGE_INSTEAD, Linear, resized
from jaxconv.targets.mnn.names import linear_name

_COMPARED_ROWS = 256
# Training may have loaded the base in another 16-bit type.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 2**-7, 2**-23


class ModelHost:
    def __init__(self, checkpoint: Checkpoint, model: Model) -> None:
        self._base = Base(checkpoint)
        self._model = model
        self._modules: dict[str, list[str]] = {}
        for module, origin in model.origins.items():
            if module != EMBEDDING and len(model.weights[module].shape) == 2:
                source = self._base.head if module == HEAD else f"{origin.source}.weight"
                self._modules.setdefault(source, []).append(module)
        if model.architecture.unit_head:  # its rows are normalized, update and all
            del self._modules[self._base.head]

    def linear(self, adapter: Adapter, module: str, tensor: Tensor) -> Linear:
        name = self._base.find(adapter, f"{module}.weight", tensor)
        if name not in self._modules:
            raise adapter.error(tensor, f"is not for a plain linear layer; {MERGE_INSTEAD}")
        sites = [self._site(name, own) for own in self._modules[name]]
        return Linear(self._base.tensors[name].shape, sites)

    def check_copy(self, adapter: Adapter, name: str, copy: Tensor) -> bool:
        original = self._base.tensors[self._base.find(adapter, name, copy)]
        if copy.shape != original.shape:
            raise resized(adapter, copy, original.shape)
        if original.dtype and not _nearly_equal(original, copy):
            raise adapter.error(copy, f"differs from the shared base's; {MERGE_INSTEAD}")
        return bool(original.dtype)

    def _site(self, source: str, module: str) -> Site:
        model, tensors = self._model, self._base.tensors
        rows: Rows | None = model.origins[module].rows
        if (order := model.row_orders.get(module)) is not None:
            rows = order if rows is None else compose_rows(rows, order)
        weight, bias = tensors[source], tensors.get(bias_name(source))
        if rows is not None:
            weight, bias = weight.take(rows), bias and bias.take(rows)
        return Site(linear_name(module), weight, bias, rows, model.column_orders.get(module))


def altered_modules(model: Model) -> list[str]:
    """The matrices that an adapter could not be fitted to from the written graph alone."""
    architecture = model.architecture
    return [
        module
        for module, origin in model.origins.items()
        if len(model.weights[module].shape) == 2
        and (
            module in model.row_orders
            or module in model.column_orders
            or not _in_order(origin.rows)
            or (architecture.unit_head if module in (HEAD, EMBEDDING) else architecture.repeats > 1)
        )
    ]


def _in_order(rows: Sequence[int] | None) -> bool:
    return rows is None or bool((np.diff(rows) == 1).all())


def _nearly_equal(first: Tensor, second: Tensor) -> bool:
    for start in range(0, first.rows, _COMPARED_ROWS):
        stop = min(start + _COMPARED_ROWS, first.rows)
        a, b = (tensor.read(start, stop)[0].astype(np.float32) for tensor in (first, second))
        if not (np.array_equal(a, b) or np.allclose(a, b, _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING)):
            return False
    return True
