"""The grids that formats can store. Methods find free ones, and these bring them into line.

Scales and offsets are float32 [..., blocks] here, with the meaning that they have in `Quantized`.
"""

from dataclasses import asdict, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.quantized import Quantized
from jaxconv_kernels.ranges import extremes
from jaxconv_kernels.rounding import nearest_codes, reciprocal, storable

Units = tuple[jax.Array, ...]
"""What the blocks' numbers are multiples of, for each block. Most grids have none."""

NEST = 256


@dataclass(frozen=True)
class Grid:
    """Each block has a scale and, unless it is symmetric, an offset: any that their type holds."""

    bits: int
    block: int
    symmetric: bool
    scale_type: str

    @property
    def half(self) -> int:
        return int(2 ** (self.bits - 1))

    @property
    def lowest(self) -> int:
        return -self.half

    @property
    def tied(self) -> bool:
        """Whether the offset has to move with the scale."""
        return self.symmetric

    def settings(self) -> dict[str, Any]:
        """The keywords of the methods that know only free grids."""
        return asdict(self)

    def ends(self, blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The range that each block's grid should span."""
        return extremes(blocks)

    def is_near(self, scale: jax.Array, offset: jax.Array) -> jax.Array | bool:
        """Whether anything like this grid can be stored."""
        return True

    def units(self, scale: jax.Array, offset: jax.Array) -> Units:
        return ()

    def nearest_scale(self, scale: jax.Array, units: Units) -> jax.Array:
        return storable(scale, self.scale_type)

    def nearest_offset(self, offset: jax.Array, scale: jax.Array, units: Units) -> jax.Array:
        """For a `scale` that can be stored."""
        return storable(offset, self.scale_type)

    def snap(self, scale: jax.Array, offset: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The nearest grid that can be stored. One that can stays as it is."""
        units = self.units(scale, offset)
        scale = self.nearest_scale(scale, units)
        return scale, offset if self.symmetric else self.nearest_offset(offset, scale, units)

    def quantize(self, blocks: jax.Array, scale: jax.Array, offset: jax.Array) -> Quantized:
        """Round [..., blocks, block] onto a grid that can be stored."""
        kept = None if self.symmetric else offset
        codes = nearest_codes(blocks, scale, kept, self.bits, self.lowest)
        return Quantized(codes, scale, kept, self.bits)

    def adopt(self, weights: jax.Array, free: Quantized) -> Quantized:
        """Round onto the nearest thing to another method's asymmetric grids."""
        assert free.offset is not None
        snapped = materialize(self.snap(free.scale, free.offset))
        return self.quantize(weights.reshape(free.codes.shape), *snapped)

    def least(self, scale: jax.Array, offset: jax.Array) -> jax.Array:
        """The weight that the lowest code stands for."""
        return offset - self.half * scale


@dataclass(frozen=True)
class BalancedGrid(Grid):
    """Symmetric, without the one code that cannot be negated."""

    @property
    def lowest(self) -> int:
        return 1 - self.half


@dataclass(frozen=True)
class LeastGrid(Grid):
    """The least weight is stored in place of the offset."""

    def nearest_offset(self, offset: jax.Array, scale: jax.Array, units: Units) -> jax.Array:
        return storable(self.least(scale, offset), self.scale_type) + self.half * scale


@dataclass(frozen=True)
class ZeroPointGrid(Grid):
    """The code that stands for zero is stored in place of the offset."""

    @property
    def tied(self) -> bool:
        return True

    def ends(self, blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
        low, high = extremes(blocks)
        return jnp.minimum(low, 0), jnp.maximum(high, 0)

    def nearest_offset(self, offset: jax.Array, scale: jax.Array, units: Units) -> jax.Array:
        return -zero_points(scale, offset, self.bits) * scale


@dataclass(frozen=True)
class NestedGrid(Grid):
    """GGML's K-quants. Within `NEST` weights, the scales are small multiples of one float16
    number, and the least weights of another. The largest of each has the last multiple and keeps
    it, so that the two numbers can be found again from the scales and offsets.
    """

    def ends(self, blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
        low, high = extremes(blocks)
        return low if self.symmetric else jnp.minimum(low, 0), high

    def is_near(self, scale: jax.Array, offset: jax.Array) -> jax.Array | bool:
        return self.symmetric or self.least(scale, offset) <= 0

    def units(self, scale: jax.Array, offset: jax.Array) -> Units:
        if self.symmetric:
            return self._units(scale, -128, 127)
        units = self._units(jnp.maximum(scale, 0), 63, 0)
        depth = -self.least(self.nearest_scale(scale, units), offset)
        return *units, *self._units(jnp.maximum(depth, 0), 63, 0)

    def multiples(self, values: jax.Array, units: Units) -> jax.Array:
        unit, least, most = units
        return jnp.clip(jnp.round(values * reciprocal(unit)), least, most)

    def nearest_scale(self, scale: jax.Array, units: Units) -> jax.Array:
        return self.multiples(scale, units[:3]) * units[0]

    def nearest_offset(self, offset: jax.Array, scale: jax.Array, units: Units) -> jax.Array:
        return self.half * scale - self.multiples(-self.least(scale, offset), units[3:]) * units[3]

    def _units(self, values: jax.Array, last: int, first: int) -> Units:
        """The unit, and the least and greatest multiple that each block may take."""
        nests = materialize(values).reshape(-1, NEST // self.block)
        low, high = materialize(extremes(nests))
        largest = materialize(jnp.where(-low >= high, low, high + 0 * low))
        unit = materialize(_narrow_down(largest / last))[:, None]
        anchored = nests == largest[:, None]
        limits = (jnp.where(anchored, last, limit) for limit in sorted((first, last)))
        spread = (jnp.broadcast_to(unit, nests.shape), *(a.astype(jnp.float32) for a in limits))
        return tuple(part.reshape(values.shape) for part in materialize(spread))


def zero_points(scale: jax.Array, offset: jax.Array, bits: int) -> jax.Array:
    """The codes that come nearest to standing for zero."""
    return jnp.clip(jnp.round(-offset * reciprocal(scale)), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _narrow_down(values: jax.Array) -> jax.Array:
    """Towards zero in float16, except for what misses a value only by float32's rounding."""
    nearest = lax.optimization_barrier(values.astype(jnp.float16))
    grew = jnp.abs(nearest.astype(jnp.float32)) > jnp.abs(values) * np.float32(1 + 2**-14)
    bits = lax.bitcast_convert_type(nearest, jnp.uint16) - grew.astype(jnp.uint16)
    narrow = lax.bitcast_convert_type(bits, jnp.float16).astype(jnp.float32)
    return jnp.where(jnp.isinf(nearest), values, narrow)
