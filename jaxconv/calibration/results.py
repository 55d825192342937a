"""The calibrated tensors of one layer: collected in memory, saved, and read back lazily."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxconv.calibration.task import Task
from jaxconv.model.model import Model
from jaxconv.model.tensor import Tensor
from jaxconv_kernels.quantized import Quantized

Arrays = dict[str, NDArray[Any]]


class Results:
    """Arrays are named `MODULE/PART`."""

    def __init__(self, model: Model) -> None:
        self.arrays: Arrays = {}
        self._model = model

    def add_vector(self, module: str, part: str, values: Array) -> None:
        self.arrays[f"{module}/{part}"] = np.asarray(values)

    def add_rows(self, module: str, start: int, rows: Quantized, error: Array) -> None:
        tensor, stop = self._model.weights[module], start + len(rows.codes)
        planes = {"codes": rows.codes, "scale": rows.scale, "offset": rows.offset}
        for part, values in planes.items():
            if values is not None:
                flat, name = np.asarray(values).reshape(len(values), -1), f"{module}/{part}"
                if len(flat) == tensor.rows:
                    self.arrays[name] = np.ascontiguousarray(flat)
                    continue
                if not start:
                    self.arrays[name] = np.empty((tensor.rows, flat.shape[1]), flat.dtype)
                self.arrays[name][start:stop] = flat
        sums = np.asarray(error)
        self.arrays[f"{module}/error"] = self.arrays.get(f"{module}/error", 0) + sums

    def mark(self, module: str, fact: Literal["folded", "unreached"]) -> None:
        self.arrays[f"{module}/{fact}"] = np.ones(1, np.uint8)


@dataclass(frozen=True)
class Calibrated:
    task: Task
    saved: Mapping[str, Tensor]
    """By `MODULE/PART`."""
    seconds: float
    """For the task's own work, and for that which it shared with others."""
    resumed_after: int
    """The layers that an earlier run had finished."""

    @cached_property
    def modules(self) -> frozenset[str]:
        return frozenset({*self.task.schemes, *self.task.copies})

    def notes(self) -> Iterator[str]:
        if self.resumed_after:
            yield f"calibration resumed after layer {self.resumed_after - 1}"
        if unreached := [name.rpartition(".")[0] for name in self.having("unreached")]:
            yield (
                f"no token reached {len(unreached)} experts, such as {unreached[0]}; "
                "they are quantized by search"
            )

    def having(self, part: str) -> list[str]:
        return [name.rpartition("/")[0] for name in self.saved if name.endswith(f"/{part}")]

    def squared_error(self, module: str) -> NDArray[Any]:
        """As the kernel of that name gives it, with any folded factors taken out again."""
        return self.saved[f"{self.task.copies.get(module, module)}/error"].read(0, 2)[0].ravel()

    def apply(self, model: Model) -> Model:
        weights, biases = dict(model.weights), dict(model.biases)
        for part, tensors in (("weight", weights), ("bias", biases)):
            tensors.update({module: self.saved[f"{module}/{part}"] for module in self.having(part)})
        for module in self.having("codes"):
            names = (f"{module}/{part}" for part in ("codes", "scale", "offset"))
            planes = tuple(self.saved[name].planes[0] for name in names if name in self.saved)
            source, scheme = weights[module], self.task.schemes[module]
            decoder = _Planes(scheme.bits, scheme.block or source.columns)
            weights[module] = Tensor(source.name, source.shape, planes, decoder, has_codes=True)
        weights |= {copy: weights[original] for copy, original in self.task.copies.items()}
        return replace(model, weights=weights, biases=biases)


@dataclass(frozen=True)
class _Planes:
    bits: int
    span: int

    def __call__(self, *planes: Array) -> Quantized:
        codes, scale, *offset = planes
        blocks = jnp.reshape(codes, (*scale.shape, -1))
        return Quantized(blocks, scale, offset[0] if offset else None, self.bits)
