"""Running a plan on threads. Offsets are known, so the order of tiles does not matter."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from jaxconv.engine.output import OutputFiles, create_files, discarding
from jaxconv.engine.plan import Job, Plan
from jaxconv.engine.tiles import Tile, cut

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how much of that is done, and how much there is."""

TILE_WEIGHTS = 2**21
MAX_THREADS = 8


def run(
    plan: Plan, folder: Path, device: str = "auto", progress: Progress | None = None
) -> list[Job]:
    """Write the plan's files into `folder`, and return the jobs that overflowed, if any did."""
    queue = _Queue(plan, progress)
    with create_files(folder, plan.sizes) as files, _converting(queue, files, device):
        for name, render in plan.documents.items():
            if name != plan.entry:
                (folder / name).write_bytes(render())
        for name, path in plan.copies.items():
            shutil.copyfile(path, folder / name)
        for piece in plan.pieces:
            files.write(piece.file, piece.offset, piece.render())
    if not queue.overflowed:
        (folder / plan.entry).write_bytes(plan.documents[plan.entry]())
    return [job for job in plan.jobs if job.module in queue.overflowed]


def rehearse(plan: Plan, device: str = "auto") -> list[Job]:
    """Like `run`, keeping nothing."""
    queue = _Queue(plan, None)
    with discarding(plan.sizes) as files, _converting(queue, files, device):
        for render in (*plan.documents.values(), *(piece.render for piece in plan.pieces)):
            render()
    return [job for job in plan.jobs if job.module in queue.overflowed]


@contextmanager
def _converting(queue: "_Queue", files: OutputFiles, device: str) -> Iterator[None]:
    """Tiles are converted while the block runs, and all are done when it ends."""
    threads = _thread_count()
    with ThreadPoolExecutor(threads + 1) as pool:
        try:
            # Importing JAX and compiling keep only one core busy.
            pool.submit(files.warm, lambda: not (queue.done or queue.stopped))
            from jaxconv.engine.devices import find_device
            from jaxconv.engine.worker import Worker

            chosen = find_device(device)
            workers = [pool.submit(queue.drain, Worker(chosen, files).run) for _ in range(threads)]
            yield
            for worker in workers:
                worker.result()
        finally:
            queue.stopped = True


class _Queue:
    """Hands out tiles until they run out or one fails."""

    def __init__(self, plan: Plan, progress: Progress | None) -> None:
        self.done = 0
        self.stopped = False
        self.overflowed: set[str] = set()
        self._tiles = cut(plan.jobs, TILE_WEIGHTS)
        self._total = sum(job.tensor.size for job in plan.jobs)
        self._progress = progress
        self._lock = threading.Lock()

    def drain(self, convert: Callable[[Tile], list[Job]]) -> None:
        try:
            while tile := self._next():
                self._record(tile, convert(tile))
        finally:
            self.stopped = True

    def _next(self) -> Tile | None:
        with self._lock:
            return None if self.stopped else next(self._tiles, None)

    def _record(self, tile: Tile, overflowed: list[Job]) -> None:
        with self._lock:
            self.overflowed.update(job.module for job in overflowed)
            self.done += sum(segment.weights for segment in tile.segments)
            if self._progress:
                self._progress("Converting", self.done, self._total)


def _thread_count() -> int:
    """One more than the cores, so that they stay busy while a thread waits for the disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min((cores or 1) + 1, MAX_THREADS)
