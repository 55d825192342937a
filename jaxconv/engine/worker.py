"""Taking one tile from the source, through its kernel, to the outputs."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxconv.engine.cross_check import check_once
from jaxconv.engine.devices import release_memory
from jaxconv.engine.plan import Job, Overflow
from jaxconv.engine.tiles import Kernel, Segment, Tile, placed, routes_of, shared_arrays
from jaxconv.model.model import not_finite
from jaxconv.model.tensor import Bytes, aligned_bytes, read_rows, row_bytes
from jaxconv_kernels import fusion

Write = Callable[[str, int, Bytes], None]
"""Takes a file, an offset and bytes."""

_compiling: dict[tuple[Kernel, Any], threading.Lock] = defaultdict(threading.Lock)


class Worker:
    """Serves one thread, reusing its buffers for as long as the kernel stays the same."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._kernel: Kernel | None = None
        self._inputs: list[NDArray[Any]] = []

    def run(self, tile: Tile, write: Write) -> list[Overflow]:
        """Write the tile, and name those of its jobs whose results overflow their type."""
        kernel = tile.kernel
        if kernel != self._kernel:
            self._prepare(kernel)
        streams, flags = self._compute(kernel, tile.segments)
        parts = list(placed(tile, streams))
        if self._device.platform != "cpu" and not flags.any():
            check_once(tile, parts, self._device, lambda cpu, keep: Worker(cpu).run(tile, keep))
        for part in parts:
            write(*part)
        faulty = tile.segments if flags.any() else ()
        jobs = (job for segment in faulty for job in self._overflowing(kernel, segment))
        return [(job.module, job.places[0][0]) for job in jobs]

    def _prepare(self, kernel: Kernel) -> None:
        if self._kernel:
            self._inputs.clear()
            release_memory()
        self._kernel = kernel
        with _compiling[kernel, self._device]:
            self._function = compile_kernel(kernel, self._device)
        self._inputs = [_aligned(kernel.units, width, dtype) for dtype, width in kernel.inputs]

    def _compute(
        self, kernel: Kernel, segments: Sequence[Segment]
    ) -> tuple[list[list[Bytes]], NDArray[np.bool_]]:
        """Each route's streams, and its two flags."""
        for index, array in enumerate(self._inputs):
            buffer, end = _bytes(array), 0
            for segment in segments:
                plane = segment.tensor.planes[index]
                first = segment.unit * array.strides[0]
                buffer[end:first] = 0  # an earlier tile's weights must not raise a flag here
                end = first + (segment.stop - segment.start) * row_bytes(plane)
                plane.read(segment.start, segment.stop, buffer[first:end])
            buffer[end:] = 0
        shared = [read_rows(a.plane, 0, a.rows) for a in shared_arrays(segments[0].jobs)]
        streams, flags = self._launch(self._inputs, shared)
        return [[_bytes(np.asarray(part)) for part in own] for own in streams], np.asarray(flags)

    def _launch(self, *arguments: Any) -> Any:
        if self._device.platform == "cpu":
            return self._function(*arguments)
        return jax.device_get(self._function(*jax.device_put(arguments, self._device)))

    def _overflowing(self, kernel: Kernel, segment: Segment) -> list[Job]:
        invalid, overflows = self._compute(kernel, [segment])[1].T
        if invalid.any():
            raise not_finite(segment.tensor)
        pairs = zip(segment.jobs, routes_of(segment.jobs), strict=True)
        return [job for job, route in pairs if overflows[kernel.routes.index(route)]]


def trace_kernel(kernel: Kernel, platform: str, sharding: Any = None) -> tuple[Any, list[Any]]:
    """The jitted function, and the shapes of its arguments."""

    def convert_tile(
        planes: list[jax.Array], shared: list[jax.Array]
    ) -> tuple[list[tuple[jax.Array, ...]], jax.Array]:
        decode = cache(lambda decoder, own: decoder(*planes, *(shared[index] for index in own)))
        results = [route.encoder(decode(route.decoder, route.shared)) for route in kernel.routes]
        return [streams for streams, _ in results], jax.numpy.array([f for _, f in results])

    shapes = [
        [jax.ShapeDtypeStruct(shape, np.dtype(t), sharding=sharding) for t, *shape in arrays]
        for arrays in ([(t, kernel.units, width) for t, width in kernel.inputs], kernel.shared)
    ]
    return fusion.jit(convert_tile, platform, one_core=True), shapes


@lru_cache(maxsize=256)
def compile_kernel(kernel: Kernel, device: Any) -> Any:
    sharding = jax.sharding.make_single_device_sharding(device)
    function, shapes = trace_kernel(kernel, device.platform, sharding)
    return function.lower(*shapes).compile()


def _aligned(rows: int, width: int, dtype: str) -> np.ndarray[Any, Any]:
    return aligned_bytes(rows * width * np.dtype(dtype).itemsize).view(dtype).reshape(rows, width)


def _bytes(array: np.ndarray[Any, Any]) -> Bytes:
    return array.reshape(-1).view(np.uint8)
