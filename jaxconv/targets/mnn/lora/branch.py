"""What an adapter adds to one linear operator."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.model import not_finite
from jaxconv.model.tensor import Rows, Tensor
from jaxconv.sources.lora import Update
from jaxconv.sources.lora.updated import dora_gains

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Site:
    """An operator that computes some or all of a source module's outputs."""

    operator: str
    weight: Tensor
    """With the operator's rows and the source's columns."""
    bias: Tensor | None
    rows: Rows | None = None
    """The source's row for each of the operator's, unless they are the same."""
    columns: Rows | None = None

    def take(self, tensor: Tensor) -> Tensor:
        return tensor if self.rows is None else tensor.take(self.rows)

    def narrow(self, update: Update) -> Update:
        magnitude = update.magnitude and self.take(update.magnitude)
        return replace(update, b=self.take(update.b), magnitude=magnitude)


@dataclass(frozen=True)
class Branch:
    """The operator's output y becomes `gain * (y + b @ a @ x + offset) + shift`."""

    site: Site
    update: Update | None = None
    trained_bias: Tensor | None = None
    """Replaces the module's bias."""

    @property
    def size(self) -> int:
        """About how many bytes the branch adds to a graph."""
        rank = self.update.a.rows if self.update else 0
        return 4 * ((rank + 3) * sum(self.site.weight.shape) + 512)

    def factors(self) -> tuple[Floats, Floats, Floats] | None:
        """`a`, `b` and `offset`."""
        if self.update is None:
            return None
        site, update = self.site, self.update
        a = _floats(update.a)
        b = _floats(site.take(update.b), update.scale)
        offset = self._row_values(update.bias and site.take(update.bias), update.scale)
        return a if site.columns is None else a[:, site.columns], b, offset

    def affine(self) -> tuple[Floats, Floats] | None:
        """`gain` and `shift`, unless they change nothing."""
        site, update = self.site, self.update
        if update and update.magnitude:
            gain = dora_gains(site.weight, site.narrow(update)).reshape(-1)
            if not np.isfinite(gain).all():
                raise not_finite(update.magnitude)
        elif self.trained_bias:
            gain = np.ones(site.weight.rows, np.float32)
        else:
            return None
        # DoRA scales the weight alone, so the bias is taken out and put back.
        wanted = site.take(self.trained_bias) if self.trained_bias else site.bias
        return gain, self._row_values(wanted) - gain * self._row_values(site.bias)

    def _row_values(self, vector: Tensor | None, scale: float = 1) -> Floats:
        if vector is None:
            return np.zeros(self.site.weight.rows, np.float32)
        return _floats(vector, scale).reshape(-1)


def _floats(tensor: Tensor, scale: float = 1) -> Floats:
    (stored,) = tensor.read(0, tensor.rows)
    with np.errstate(all="ignore"):
        values = stored.astype(np.float32, copy=False) * np.float32(scale)
    if not np.isfinite(values).all():
        raise not_finite(tensor)
    return values
