"""Cutting jobs into tiles of a few fixed shapes.

Blocks are independent, so a tile is a flat run of weights: part of a large tensor, or many small
ones, whatever their row lengths. One compilation then serves all tensors with the same scheme.
Jobs for the same stored rows share their tiles, so that those are read once.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jaxconv.engine.plan import Encoder, Job
from jaxconv.model.tensor import Bytes, Decoder, Shared, Tensor

# Eight rows of any length fill whole bytes at any width, so cuts and joins fall on those.
_ALIGNMENT = 8
# That is worth computing to spare a further kernel, which takes a second and 10 MiB.
_MOST_PADDING = 0.05

Jobs = tuple[Job, ...]
"""For the same planes."""


@dataclass(frozen=True)
class Route:
    """From a tile's inputs to one job's streams."""

    decoder: Decoder
    shared: tuple[int, ...]
    """Which of the kernel's shared arrays the decoder takes."""
    encoder: Encoder


@dataclass(frozen=True)
class Kernel:
    """All that a compilation depends on. Inputs have `units` rows, each worth `span` weights."""

    routes: tuple[Route, ...]
    span: int
    units: int
    inputs: tuple[tuple[str, int], ...]
    """Each plane's type, and its items in one unit."""
    shared: tuple[tuple[str, int, int], ...]
    """The type and shape of each array that is passed whole. Jobs with any do not share tiles."""


@dataclass(frozen=True)
class Segment:
    """Rows `start` to `stop` of a tensor, placed from the tile's `unit` on."""

    jobs: Jobs
    start: int
    stop: int
    unit: int

    @property
    def tensor(self) -> Tensor:
        return self.jobs[0].tensor

    @property
    def weights(self) -> int:
        return (self.stop - self.start) * self.tensor.columns


@dataclass(frozen=True)
class Tile:
    kernel: Kernel
    segments: tuple[Segment, ...]

    @property
    def work(self) -> int:
        """Its share of `total_work`."""
        return sum(segment.weights * len(segment.jobs) for segment in self.segments)


def total_work(jobs: Iterable[Job]) -> int:
    return sum(job.tensor.size for job in jobs)


def cut(jobs: Iterable[Job], tile_weights: int) -> Iterator[Tile]:
    by_planes: dict[object, Jobs] = {}
    for job in jobs:
        key = (job.tensor.shape, *map(id, job.tensor.planes))
        by_planes[key] = (*by_planes.get(key, ()), job)
    groups: dict[Kernel, list[Jobs]] = {}
    for sharing in by_planes.values():
        groups.setdefault(_kernel(sharing, tile_weights), []).append(sharing)
    for kernel, group in groups.items():
        for batch in ([sharing] for sharing in group) if kernel.shared else [group]:
            yield from _fill(kernel, batch)


def shared_arrays(jobs: Jobs) -> list[Shared]:
    return list(dict.fromkeys(array for job in jobs for array in job.tensor.shared))


def routes_of(jobs: Jobs) -> list[Route]:
    place = shared_arrays(jobs).index
    return [Route(j.tensor.decoder, tuple(map(place, j.tensor.shared)), j.encoder) for j in jobs]


def placed(tile: Tile, streams: list[list[Bytes]]) -> Iterator[tuple[str, int, Bytes]]:
    """The file, offset and bytes of each part of the routes' streams."""
    kernel = tile.kernel
    for segment in tile.segments:
        for job, route in zip(segment.jobs, routes_of(segment.jobs), strict=True):
            sizes = job.encoder.sizes
            for stream, (file, offset), before, first, size in zip(
                streams[kernel.routes.index(route)],
                job.places,
                sizes(segment.start * job.tensor.columns),
                sizes(segment.unit * kernel.span),
                sizes(segment.weights),
                strict=True,
            ):
                yield file, offset + before, stream[first : first + size]


def _kernel(jobs: Jobs, tile_weights: int) -> Kernel:
    tensor, arrays = jobs[0].tensor, shared_arrays(jobs)
    routes = tuple(dict.fromkeys(routes_of(jobs)))
    span = math.lcm(*(step.span for route in routes for step in (route.decoder, route.encoder)))
    units = max(tile_weights // span // _ALIGNMENT, tensor.columns // span) * _ALIGNMENT
    tiles = -(-tensor.size // (units * span))
    if arrays and tiles * units * span > tensor.size * (1 + _MOST_PADDING):
        # Tiles of even size, since no other job can fill the last one.
        units = -(-tensor.rows // tiles // _ALIGNMENT) * _ALIGNMENT * (tensor.columns // span)
    shared = tuple((array.plane.dtype, array.rows, array.plane.width) for array in arrays)
    inputs = tuple((plane.dtype, plane.width * span // tensor.columns) for plane in tensor.planes)
    return Kernel(routes, span, units, inputs, shared)


def _fill(kernel: Kernel, batch: list[Jobs]) -> Iterator[Tile]:
    segments: list[Segment] = []
    used = 0
    for jobs in batch:
        tensor, start = jobs[0].tensor, 0
        row_units = tensor.columns // kernel.span
        while start < tensor.rows:
            room = (kernel.units - used) // row_units // _ALIGNMENT * _ALIGNMENT
            if room == 0:
                yield Tile(kernel, tuple(segments))
                segments, used = [], 0
                continue
            rows = min(room, tensor.rows - start)
            segments.append(Segment(jobs, start, start + rows, used))
            start += rows
            used += -(-rows * row_units // _ALIGNMENT) * _ALIGNMENT
    yield Tile(kernel, tuple(segments))
