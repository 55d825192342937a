"""A tensor with an update applied, as a view that wraps whatever decoder it has."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from jaxconv.model.tensor import ArrayPlane, Decoder, Plane, Shared, Tensor
from jaxconv.sources.lora.adapter import Update
from jaxconv.sources.lora.planes import LatePlane

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights


@dataclass(frozen=True)
class Updated:
    """Takes the base's planes, B and any row norms; then its shared arrays, A and the scale.

    Column gains come last. The scale is an array so that it costs no compilation.
    """

    base: Decoder
    base_planes: int
    base_shared: int
    rank: int
    span: int
    """A whole row, since A's columns must line up."""
    normed: Literal["rows", "columns"] | None = None

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels import low_rank
        from jaxconv_kernels.quantized import dense

        first_shared = self.base_planes + 1 + (self.normed == "rows")
        b, *row_norms = planes[self.base_planes : first_shared]
        base_shared = planes[first_shared:][: self.base_shared]
        a, scale, *column_gains = planes[first_shared + self.base_shared :]
        base = dense(self.base(*planes[: self.base_planes], *base_shared))
        weights = low_rank.add_low_rank(base, b, a, scale)
        if row_norms:
            squares = low_rank.squared_norms(weights, axis=1)
            return low_rank.rescale(weights, low_rank.gains(row_norms[0], squares))
        return low_rank.rescale(weights, column_gains[0]) if column_gains else weights


def updated_weight(weight: Tensor, update: Update) -> Tensor:
    plain = _view(weight, update.b.planes[0], Shared(update.a.planes[0], update.a.rows), update)
    if update.magnitude is None:
        return plain
    assert isinstance(plain.decoder, Updated)
    if not update.embedding:
        planes = (*plain.planes, *update.magnitude.planes)
        return replace(plain, planes=planes, decoder=replace(plain.decoder, normed="rows"))
    # A column's norm needs every row, so it takes a pass of its own.
    gains = LatePlane(partial(dora_gains, weight, update), "float32", weight.columns)
    shared = (*plain.shared, Shared(gains, 1))
    return replace(plain, shared=shared, decoder=replace(plain.decoder, normed="columns"))


def updated_bias(bias: Tensor, gain: Tensor, update: Update) -> Tensor:
    return _view(bias, gain.planes[0], _scalar(1), update)


def dora_gains(weight: Tensor, update: Update) -> NDArray[np.float32]:
    """What DoRA multiplies the updated weight by: a column of factors, or an embedding's row."""
    import jax.numpy as jnp

    from jaxconv.model.loading import load, row_ranges
    from jaxconv_kernels import low_rank

    assert update.magnitude is not None
    plain = updated_weight(weight, replace(update, magnitude=None))
    axis = 0 if update.embedding else 1
    # Waiting for each chunk keeps only one in memory.
    chunks = [
        low_rank.squared_norms(load(plain, *rows), axis).block_until_ready()
        for rows in row_ranges(plain)
    ]
    squares = reduce(jnp.add, chunks) if update.embedding else jnp.concatenate(chunks)
    return np.asarray(low_rank.gains(load(update.magnitude).reshape(squares.shape), squares))


def _view(base: Tensor, b: Plane, a: Shared, update: Update) -> Tensor:
    return replace(
        base,
        name=f"{base.name} (merged with {update.b.name})",
        planes=(*base.planes, b),
        shared=(*base.shared, a, _scalar(update.scale)),
        decoder=Updated(base.decoder, len(base.planes), len(base.shared), a.rows, base.columns),
        has_codes=False,
        regrouped=None,
    )


def _scalar(value: float) -> Shared:
    return Shared(ArrayPlane(np.full((1, 1), value, np.float32)), 1)
