"""Running a plan on threads. Offsets are known, so the order of tiles does not matter."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jaxconv.engine.devices import find_device
from jaxconv.engine.plan import Job, Plan
from jaxconv.engine.tiles import cut
from jaxconv.engine.worker import Worker, Write
from jaxconv.model.tensor import Bytes

Progress = Callable[[int, int], None]

TILE_WEIGHTS = 2**21
MAX_THREADS = 8


def run(
    plan: Plan, folder: Path, device: str = "auto", progress: Progress | None = None
) -> list[Job]:
    """Write the plan's files into `folder`, and return the jobs that overflowed, if any did."""
    chosen = find_device(device)
    tiles = cut(plan.jobs, TILE_WEIGHTS)
    total, done = sum(job.tensor.size for job in plan.jobs), 0
    overflowed: dict[str, Job] = {}
    lock, stop = threading.Lock(), threading.Event()

    def work(write: Write) -> None:
        nonlocal done
        worker = Worker(chosen, write)
        try:
            while not stop.is_set():
                with lock:
                    tile = next(tiles, None)
                if tile is None:
                    return
                failed = worker.run(tile)
                with lock:
                    overflowed.update({job.module: job for job in failed})
                    done += sum(segment.weights for segment in tile.segments)
                    if progress:
                        progress(done, total)
        except BaseException:
            stop.set()
            raise

    threads = _thread_count()
    with _open_files(plan, folder) as write, ThreadPoolExecutor(threads) as pool:
        try:
            workers = [pool.submit(work, write) for _ in range(threads)]
            # This is pure Python, so it fits into the time that the first kernel takes to compile.
            for name, render in plan.documents.items():
                if name != plan.entry:
                    (folder / name).write_bytes(render())
            for piece in plan.pieces:
                write(piece.file, piece.offset, piece.render())
            for finished in workers:
                finished.result()
        finally:
            stop.set()
    if not overflowed:
        (folder / plan.entry).write_bytes(plan.documents[plan.entry]())
    return [job for job in plan.jobs if job.module in overflowed]


def _thread_count() -> int:
    """One more than the cores, so that they stay busy while a thread waits for the disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min((cores or 1) + 1, MAX_THREADS)


@contextmanager
def _open_files(plan: Plan, folder: Path) -> Iterator[Write]:
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb", 0)) for name in plan.sizes}
        for name, size in plan.sizes.items():
            files[name].truncate(size)

        def write(name: str, offset: int, data: Bytes | bytes) -> None:
            rest = memoryview(data if isinstance(data, bytes) else data.data)
            while rest:
                count = os.pwrite(files[name].fileno(), rest, offset)
                rest, offset = rest[count:], offset + count

        yield write
