"""The blocks that MNN's integer kernels compute correctly on every CPU."""

from dataclasses import replace
from itertools import chain

from jaxconv.scheme import Scheme

# Weights that its ARM kernels take at a step. They garble a block that is no multiple.
_DEPTH = 16


def is_portable(scheme: Scheme, columns: int) -> bool:
    block = min(scheme.block or columns, columns)
    # These give NaN on ARM cores that have `sdot` and no `i8mm`, such as Cortex-A76.
    too_short = scheme.bits == 4 and block < 2 * _DEPTH
    return scheme.is_float or (not too_short and (block == columns or block % _DEPTH == 0))


def fit(scheme: Scheme, columns: int, notes: list[str]) -> Scheme:
    """The nearest portable scheme whose block divides a row. A finer block is preferred."""
    if scheme.is_float:
        return scheme
    if not is_portable(replace(scheme, block=0), columns):
        notes.append(f"rows of {columns} have 8 bits: MNN misreads 4 on some phones")
        scheme = replace(scheme, bits=8)
    asked = scheme.block or columns
    finer = (range(min(asked, columns) // step * step, 0, -step) for step in (2 * _DEPTH, _DEPTH))
    coarser = range(_DEPTH, columns, _DEPTH)
    fitting = (
        block
        for block in chain([asked], *finer, coarser)
        if columns % block == 0 and is_portable(replace(scheme, block=block), columns)
    )
    block = next(fitting, columns) if asked < columns else columns
    chosen = "one block each" if block == columns else f"blocks of {block}"
    if columns % asked:
        notes.append(f"rows of {columns} have {chosen}: {asked} does not divide them")
    elif block != asked:
        notes.append(f"{scheme.bits}-bit rows have {chosen}: MNN misreads {asked} on some phones")
    return replace(scheme, block=block % columns)
