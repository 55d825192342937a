"""Taking one tile from the source, through its kernel, to the output."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxconv.engine.output import OutputFiles
from jaxconv.engine.plan import Job
from jaxconv.engine.tiles import Kernel, Segment, Tile
from jaxconv.model.model import not_finite
from jaxconv.model.tensor import Bytes, aligned_bytes, row_bytes
from jaxconv_kernels import fusion

_compiling = threading.Lock()


class Worker:
    """Serves one thread, reusing its buffers for as long as the kernel stays the same."""

    def __init__(self, device: Any, files: OutputFiles) -> None:
        self._device = device
        self._files = files
        self._kernel: Kernel | None = None

    def run(self, tile: Tile) -> list[Job]:
        """Write the tile, or return those of its jobs whose results overflow their type."""
        if tile.kernel != self._kernel:
            self._prepare(tile.kernel)
        streams, _, overflows = self._compute(tile.kernel, tile.segments)
        if overflows:
            return [s.job for s in tile.segments if self._overflows(tile.kernel, s)]
        for segment in tile.segments:
            job, sizes = segment.job, segment.job.encoder.sizes
            for stream, offset, before, first, size in zip(
                streams,
                job.offsets,
                sizes(segment.start * job.tensor.columns),
                sizes(segment.unit * tile.kernel.span),
                sizes(segment.weights),
                strict=True,
            ):
                self._files.write(job.file, offset + before, stream[first : first + size])
        return []

    def _prepare(self, kernel: Kernel) -> None:
        self._kernel = kernel
        with _compiling:
            self._function = _compile(kernel, self._device)
        self._inputs = [_aligned(kernel.units, width, dtype) for dtype, width in kernel.inputs]

    def _compute(
        self, kernel: Kernel, segments: Sequence[Segment]
    ) -> tuple[list[Bytes], bool, bool]:
        for index, array in enumerate(self._inputs):
            buffer, end = _bytes(array), 0
            for segment in segments:
                plane = segment.job.tensor.planes[index]
                first = segment.unit * array.strides[0]
                buffer[end:first] = 0  # an earlier tile's weights must not raise a flag here
                end = first + (segment.stop - segment.start) * row_bytes(plane)
                plane.read(segment.start, segment.stop, buffer[first:end])
            buffer[end:] = 0
        streams, flags = self._function(*self._inputs, *segments[0].job.tensor.read_shared())
        invalid, overflows = np.asarray(flags)
        return [_bytes(np.asarray(stream)) for stream in streams], invalid, invalid or overflows

    def _overflows(self, kernel: Kernel, segment: Segment) -> bool:
        _, invalid, overflows = self._compute(kernel, [segment])
        if invalid:
            raise not_finite(segment.job.tensor)
        return overflows


@lru_cache(maxsize=64)
def _compile(kernel: Kernel, device: Any) -> Any:
    def convert_tile(*planes: jax.Array) -> tuple[tuple[jax.Array, ...], jax.Array]:
        streams, flags = kernel.encoder(kernel.decoder(*planes))
        return streams, jax.numpy.stack(flags)

    sharding = jax.sharding.SingleDeviceSharding(device)
    arrays = [*((dtype, kernel.units, width) for dtype, width in kernel.inputs), *kernel.shared]
    shapes = [jax.ShapeDtypeStruct(shape, np.dtype(t), sharding=sharding) for t, *shape in arrays]
    return fusion.jit(convert_tile, device.platform, one_core=True).lower(*shapes).compile()


def _aligned(rows: int, width: int, dtype: str) -> np.ndarray[Any, Any]:
    return aligned_bytes(rows * width * np.dtype(dtype).itemsize).view(dtype).reshape(rows, width)


def _bytes(array: np.ndarray[Any, Any]) -> Bytes:
    return array.reshape(-1).view(np.uint8)
