"""From pictures to rows of patches, and resizing square grids."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.model.encoders.ops import Array, EncoderOps, Weight
from jaxconv.model.encoders.parts import Encoder, Input

HALF = (0.5, 0.5, 0.5)
CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_LARGEST_SIDE = 4096


def grid_side(size: int, *steps: int) -> int:
    """How many patches a picture has across. The first step is theirs, and the rest merge them."""
    side = size // steps[0]
    if not side or size > _LARGEST_SIDE or any(side % step for step in steps[1:]):
        raise JaxconvError(f"config.json: pictures of {size} pixels do not divide by {list(steps)}")
    return side


def whole_picture(size: int, hidden: int, encode: Callable[[EncoderOps, Array], Array]) -> Encoder:
    """For a network of one size. A picture that is several times as high or wide is cut up."""

    def forward(ops: EncoderOps, picture: Array) -> list[Array]:
        strips = ops.split(ops.split(picture, 3, size).transpose(0, 1, 3, 4, 2), 4, size)
        tiles = strips.transpose(0, 4, 2, 1, 5, 3).reshape(-1, 3, size, size)
        return [encode(ops, tiles).reshape(-1, 1, hidden)]

    return Encoder("visual", [Input("picture", (1, 3, -1, -1), is_picture=True)], forward, size)


def embed_patches(
    ops: EncoderOps, tiles: Array, module: str, width: int, side: int, patch: int, bias: bool = True
) -> Array:
    """From [tiles, 3, pixels, pixels] to [tiles, patches, width]."""
    squares = tiles[:, :, : side * patch, : side * patch].reshape(-1, 3, side, patch, side, patch)
    kernel = Weight(f"{module}.weight", (width, 3, patch, patch), bias)
    return ops.product(squares.transpose(0, 2, 4, 1, 3, 5), kernel).reshape(-1, side * side, width)


def neighbours(x: Array, side: int, step: int, width: int) -> Array:
    """[tiles, down, across, step x step, width] for a grid's squares of `step` patches."""
    cells = x.reshape(-1, side // step, step, side // step, step, width)
    return cells.transpose(0, 1, 3, 2, 4, 5).reshape(-1, side // step, side // step, step**2, width)


def resampling(old: int, new: int, kind: Literal["linear", "cubic"]) -> NDArray[np.float64]:
    """[new, old], as PyTorch interpolates without aligned corners. Linear is antialiased."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if kind == "linear":
        shares = np.maximum(1 - abs(np.arange(old) - centres) / max(old / new, 1), 0)
        return np.asarray(shares / shares.sum(1, keepdims=True))
    places = np.arange(-2, old + 2)
    gap = abs(places - centres)
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    shares = np.where(gap <= 1, near, np.where(gap < 2, far, 0))
    return np.asarray(shares @ np.eye(old)[places.clip(0, old - 1)])


def resized(
    ops: EncoderOps, planes: Array, old: int, new: int, kind: Literal["linear", "cubic"]
) -> Array:
    """From any number of [old, old] to as many [new, new]."""
    matrix = ops.constant(resampling(old, new, kind).T)
    across = (planes.reshape(-1, old) @ matrix).reshape(-1, old, new).transpose(0, 2, 1)
    return (across.reshape(-1, old) @ matrix).reshape(-1, new, new).transpose(0, 2, 1)


def resized_positions(ops: EncoderOps, table: Array, old: int, new: int, width: int) -> Array:
    """A row for each patch of a grid, for a grid of another size."""
    rows = table.reshape(-1, width)
    if old == new:
        return rows
    return resized(ops, rows.transpose(1, 0), old, new, "cubic").reshape(width, -1).transpose(1, 0)
