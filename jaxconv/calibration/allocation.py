"""Spending a number of bytes on the matrices that gain most from them."""

import heapq
from collections.abc import Mapping
from itertools import count

from jaxconv.calibration.sensitivity import REFERENCE_BITS

Sizes = Mapping[int, int]
"""The bytes that a group of matrices takes at each width that it may have."""


def allocate(
    sizes: Mapping[str, Sizes], sensitivities: Mapping[str, float], budget: int
) -> dict[str, int]:
    """Each group's width. From the least of each, the best step up is taken while any fits."""
    widths = {group: min(own) for group, own in sizes.items()}
    budget -= sum(sizes[group][bits] for group, bits in widths.items())
    steps: list[tuple[float, int, str, int]] = []
    ties = count()

    def offer(group: str) -> None:
        own, bits = sizes[group], widths[group]
        if wider := min((width for width in own if width > bits), default=0):
            gain = sensitivities[group] * (_loss(bits) - _loss(wider))
            heapq.heappush(
                steps, (-gain / max(own[wider] - own[bits], 1), next(ties), group, wider)
            )

    for group in sizes:
        offer(group)
    while steps:
        *_, group, wider = heapq.heappop(steps)
        if (cost := sizes[group][wider] - sizes[group][widths[group]]) <= budget:
            budget, widths[group] = budget - cost, wider
            offer(group)
    return widths


def _loss(bits: int) -> float:
    """Against that at the reference width. It goes with the square of a step."""
    return float(((2**REFERENCE_BITS - 1) / (2**bits - 1)) ** 2)
