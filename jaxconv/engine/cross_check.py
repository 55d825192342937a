"""Comparing each kernel's first tile on an accelerator with the CPU's.

A GPU compiler has been seen to turn a sound kernel into one that writes rubbish, with no error.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxconv.engine.tiles import Kernel, Tile
from jaxconv.errors import JaxconvError
from jaxconv.model.tensor import Bytes

_MOST_DIFFERING = 0.2  # of the bytes. Near ties, and the grids that searches pick, give far fewer.
_checked: dict[tuple[Kernel, str], Tile] = {}


def check_once(
    tile: Tile,
    parts: Sequence[tuple[str, int, Bytes]],
    device: Any,
    run_on: Callable[[Any, Callable[[str, int, Bytes], None]], object],
) -> None:
    """`run_on` converts the tile on another device, and gives its parts to a function."""
    key = tile.kernel, device.device_kind
    if key in _checked or _checked.setdefault(key, tile) is not tile:
        return
    expected: list[Bytes] = []
    try:
        run_on(jax.local_devices(backend="cpu")[0], lambda file, at, data: expected.append(data))
        pairs = zip(parts, expected, strict=True)
        differing = sum(np.count_nonzero(part[2] != data) for part, data in pairs)
        if differing > _MOST_DIFFERING * sum(map(len, expected)):
            raise JaxconvError(
                f"the {device.device_kind} and the CPU disagree on tensor "
                f"{tile.segments[0].tensor.name}; use --device cpu, or another version of JAX"
            )
    except BaseException:
        del _checked[key]  # or a later job would trust this kernel
        raise
