"""Where tokens stand, for the rotary embedding."""

import numpy as np
from numpy.typing import NDArray


def positions_at(indices: NDArray[np.integer], prompt: int, *, prefix: bool) -> NDArray[np.integer]:
    """[axes, tokens] for the tokens at `indices` of a sequence that began with `prompt` tokens."""
    if not prefix:
        return indices[None]
    return np.stack([np.minimum(indices, prompt - 2), np.maximum(indices - prompt + 2, 0)])
