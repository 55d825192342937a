"""Merge rules for vocabularies that rank their tokens instead of listing pairs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray


def merges_from_ranks(
    vocabulary: Mapping[str, int], ranks: Sequence[int] | NDArray[np.int64]
) -> NDArray[np.int64]:
    """Every way to cut a token into two others, ranked as the whole token is (`ranks`, by id)."""
    find = vocabulary.get
    cuts: list[int] = []
    for token, whole in vocabulary.items():
        for cut in range(1, len(token)):
            left = find(token[:cut])
            if left is not None and (right := find(token[cut:])) is not None:
                cuts += (left, right, whole)
    merges = np.array(cuts, np.int64).reshape(-1, 3)
    merges = np.column_stack([merges, np.asarray(ranks)[merges[:, 2]]])
    return merges[np.argsort(merges[:, 3], kind="stable")]
