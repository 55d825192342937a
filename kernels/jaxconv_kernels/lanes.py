"""Blocks turned on their side, as [groups, block, lanes], for methods that make many passes.

A CPU then works on a vector of blocks at a time and never sums across a vector, which halves the
time. What there is one of for each block is [groups, 1, lanes].
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxconv_kernels.fusion import materialize

_LANES, _CHUNK_WEIGHTS = 64, 2**16
_LONGEST_RUN = 8  # a longer sum is not unrolled, and then not vectorized


def chunk_rows(rows: int, columns: int) -> int:
    """How many to take through all passes at once, so that they stay in the cache."""
    most = max(_CHUNK_WEIGHTS // columns, 1)
    return next(count for count in range(min(most, rows), 0, -1) if rows % count == 0)


def to_lanes(values: jax.Array, block: int = 1) -> jax.Array:
    """Float32, from any shape that is whole blocks. The last group is filled up with zeros."""
    blocks = values.reshape(-1, block)
    groups = jnp.pad(blocks, [(0, -len(blocks) % _LANES), (0, 0)]).reshape(-1, _LANES, block)
    # Only if it is flattened does XLA move the values now, and just once.
    flat = materialize(groups.swapaxes(1, 2).astype(jnp.float32).reshape(-1))
    return materialize(flat.reshape(-1, block, _LANES))


def from_lanes(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """For one value a block."""
    return materialize(values).reshape(-1)[: np.prod(shape)].reshape(shape)


def block_sums(*terms: jax.Array) -> tuple[jax.Array, ...]:
    while (length := terms[0].shape[1]) > 1:
        run = next((n for n in range(_LONGEST_RUN, 1, -1) if length % n == 0), length)
        terms = materialize(
            lax.reduce(
                tuple(term.reshape(len(term), -1, run, _LANES) for term in terms),
                (np.float32(0),) * len(terms),
                lambda first, second: tuple(map(lax.add, first, second)),
                (2,),
            )
        )
    return terms
