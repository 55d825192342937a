"""Converting tiles on this machine. Offsets are known, so their order does not matter."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxconv.engine.output import OutputFiles
from jaxconv.engine.plan import Job
from jaxconv.engine.tiles import Tile, cut

if TYPE_CHECKING:
    from jaxconv.engine.worker import Write

Record = Callable[[int, Sequence[Job]], None]
"""Is told of some finished work, and of the jobs that overflowed in it."""

# Weights in a tile. A CPU's stay in its caches; an accelerator's must outweigh each launch.
TILE_WEIGHTS = {"cpu": 2**21, "gpu": 2**24, "tpu": 2**24}
MAX_THREADS = 8


@dataclass(frozen=True)
class Threads:
    """Each thread reads, transfers, computes and writes in turn, and so overlaps the others."""

    device: str = "auto"

    @contextmanager
    def converting(self, jobs: Sequence[Job], files: OutputFiles, record: Record) -> Iterator[None]:
        """Tiles are converted while the block runs, and all are done when it ends."""
        begun = threading.Event()

        def note(work: int, overflowed: Sequence[Job]) -> None:
            begun.set()
            record(work, overflowed)

        with ThreadPoolExecutor(1) as pool:
            try:
                # Importing JAX and compiling keep only one core busy.
                pool.submit(files.warm, lambda: not begun.is_set())
                with self.draining(cut(jobs, self.tile_weights()), files.write, note):
                    yield
            finally:
                begun.set()

    def tile_weights(self) -> int:
        from jaxconv.engine.devices import find_devices

        return TILE_WEIGHTS[find_devices(self.device)[0].platform]

    @contextmanager
    def draining(self, tiles: Iterable[Tile], write: "Write", record: Record) -> Iterator[None]:
        from jaxconv.engine.devices import find_devices
        from jaxconv.engine.worker import Worker

        devices, queue = find_devices(self.device), _Queue(iter(tiles), record)
        count = max(_thread_count(), len(devices))
        with ThreadPoolExecutor(count) as pool:
            try:
                workers = (Worker(devices[n % len(devices)], write) for n in range(count))
                futures = [pool.submit(queue.drain, worker.run) for worker in workers]
                yield
                for future in futures:
                    future.result()
            finally:
                queue.stopped = True


class _Queue:
    """Hands out tiles until they run out or one fails."""

    def __init__(self, tiles: Iterator[Tile], record: Record) -> None:
        self.stopped = False
        self._tiles, self._record = tiles, record
        self._lock = threading.Lock()

    def drain(self, convert: Callable[[Tile], list[Job]]) -> None:
        try:
            while tile := self._next():
                overflowed = convert(tile)
                with self._lock:
                    self._record(tile.work, overflowed)
        finally:
            self.stopped = True

    def _next(self) -> Tile | None:
        with self._lock:
            return None if self.stopped else next(self._tiles, None)


def _thread_count() -> int:
    """One more than the cores, so that they stay busy while a thread waits for the disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min((cores or 1) + 1, MAX_THREADS)
