"""Cutting jobs into tiles of a few fixed shapes.

Blocks are independent, so a tile is a flat run of weights: part of a large tensor, or many small
ones, whatever their row lengths. One compilation then serves all tensors with the same scheme.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jaxconv.engine.plan import Encoder, Job
from jaxconv.model.tensor import Decoder

# Eight rows of any length fill whole bytes at any width, so cuts and joins fall on those.
_ALIGNMENT = 8


@dataclass(frozen=True)
class Kernel:
    """All that a compilation depends on. Inputs have `units` rows, each worth `span` weights."""

    decoder: Decoder
    encoder: Encoder
    span: int
    units: int
    inputs: tuple[tuple[str, int], ...]
    """Each plane's type, and its items in one unit."""
    shared: tuple[tuple[str, int, int], ...]
    """The type and shape of each array that is passed whole. Jobs with any do not share tiles."""


@dataclass(frozen=True)
class Segment:
    """Rows `start` to `stop` of a job, placed from the tile's `unit` on."""

    job: Job
    start: int
    stop: int
    unit: int

    @property
    def weights(self) -> int:
        return (self.stop - self.start) * self.job.tensor.columns


@dataclass(frozen=True)
class Tile:
    kernel: Kernel
    segments: tuple[Segment, ...]


def cut(jobs: Iterable[Job], tile_weights: int) -> Iterator[Tile]:
    groups: dict[Kernel, list[Job]] = {}
    for job in jobs:
        groups.setdefault(_kernel(job, tile_weights), []).append(job)
    for kernel, group in groups.items():
        for batch in ([job] for job in group) if kernel.shared else [group]:
            yield from _fill(kernel, batch)


def _kernel(job: Job, tile_weights: int) -> Kernel:
    tensor = job.tensor
    span = math.lcm(tensor.decoder.span, job.encoder.span)
    units = max(tile_weights // span // _ALIGNMENT, tensor.columns // span) * _ALIGNMENT
    if tensor.shared:
        # Tiles of even size, since no other job can fill the last one.
        tiles = -(-tensor.size // (units * span))
        units = -(-tensor.rows // tiles // _ALIGNMENT) * _ALIGNMENT * (tensor.columns // span)
    shared = tuple((array.plane.dtype, array.rows, array.plane.width) for array in tensor.shared)
    inputs = tuple((plane.dtype, plane.width * span // tensor.columns) for plane in tensor.planes)
    return Kernel(tensor.decoder, job.encoder, span, units, inputs, shared)


def _fill(kernel: Kernel, jobs: list[Job]) -> Iterator[Tile]:
    segments: list[Segment] = []
    used = 0
    for job in jobs:
        row_units = job.tensor.columns // kernel.span
        start = 0
        while start < job.tensor.rows:
            room = (kernel.units - used) // row_units // _ALIGNMENT * _ALIGNMENT
            if room == 0:
                yield Tile(kernel, tuple(segments))
                segments, used = [], 0
                continue
            rows = min(room, job.tensor.rows - start)
            segments.append(Segment(job, start, start + rows, used))
            start += rows
            used += -(-rows * row_units // _ALIGNMENT) * _ALIGNMENT
    yield Tile(kernel, tuple(segments))
