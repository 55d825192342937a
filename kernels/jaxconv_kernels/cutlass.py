"""The layout in which CUTLASS's mixed-precision matrix products read their integer weights."""

import jax

from jaxconv_kernels.fusion import materialize
from jaxconv_kernels.words import pack_rows

_TILE = 64


def lay_out(codes: jax.Array, bits: int, sm: int) -> jax.Array:
    """Bytes for int8 [outputs, inputs], for 16-bit activations on a GPU of that generation.

    Two steps of the published recipe reorder inputs: one over each 128 bits, to suit the matrix
    instruction, and one within each 32-bit word. Together they are one transposition.
    """
    pairs = 16 // bits
    # An input's place in its 128 bits is (pair, word, parity), and becomes (word, parity, pair).
    moved = materialize(codes).reshape(-1, pairs, 8).swapaxes(1, 2)
    data = materialize(pack_rows(materialize(moved).reshape(-1, _TILE), bits))
    if sm == 90:
        return data
    # Elsewhere neighbouring outputs take turns, a tile each.
    return data.reshape(len(codes) // pairs, pairs, -1, _TILE * bits // 8).swapaxes(1, 2)
