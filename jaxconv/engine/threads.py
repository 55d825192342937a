"""Converting tiles on this machine. Offsets are known, so their order does not matter."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxconv.engine.output import OutputFiles
from jaxconv.engine.plan import Job, Overflow
from jaxconv.engine.tiles import Tile, cut
from jaxconv.environment import usable_cores

if TYPE_CHECKING:
    from jaxconv.engine.worker import Worker

Record = Callable[[int, Sequence[Overflow]], None]
"""Is told of some finished work, and of the jobs that overflowed in it."""

# Weights in a tile. A CPU's stay in its caches; an accelerator's must outweigh each launch.
TILE_WEIGHTS = {"cpu": 2**21, "gpu": 2**24, "tpu": 2**24}
MAX_THREADS = {"cpu": 8, "gpu": 16, "tpu": 16}


@dataclass(frozen=True)
class Threads:
    """Each thread reads, transfers, computes and writes in turn, and so overlaps the others."""

    device: str = "auto"

    @contextmanager
    def converting(self, jobs: Sequence[Job], files: OutputFiles, record: Record) -> Iterator[None]:
        queue = _Queue(record)
        with ThreadPoolExecutor(2**10) as pool:
            try:
                # Importing JAX and compiling keep only one core busy.
                pool.submit(files.warm, lambda: not (queue.begun or queue.stopped))
                from jaxconv.engine.devices import find_devices
                from jaxconv.engine.worker import Worker

                devices = find_devices(self.device)
                tiles = cut(jobs, TILE_WEIGHTS[devices[0].platform])
                # One more than the cores, so that they stay busy while a thread waits for the disk.
                count = max(min(usable_cores() + 1, MAX_THREADS[devices[0].platform]), len(devices))
                workers = (Worker(devices[index % len(devices)]) for index in range(count))
                drains = [pool.submit(queue.drain, tiles, worker, files) for worker in workers]
                yield
                for drain in drains:
                    drain.result()
            finally:
                queue.stopped = True


class _Queue:
    """Hands out tiles until they run out or one fails."""

    def __init__(self, record: Record) -> None:
        self.begun = self.stopped = False
        self._record, self._lock = record, threading.Lock()

    def drain(self, tiles: Iterator[Tile], worker: "Worker", files: OutputFiles) -> None:
        try:
            while tile := self._next(tiles):
                overflowed = worker.run(tile, files.write)
                with self._lock:
                    self.begun = True
                    self._record(tile.work, overflowed)
        finally:
            self.stopped = True

    def _next(self, tiles: Iterator[Tile]) -> Tile | None:
        with self._lock:
            return None if self.stopped else next(tiles, None)
