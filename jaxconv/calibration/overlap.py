"""Reading and saving while an accelerator computes. A CPU would only use more memory by it."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import jax

from jaxconv.model.loading import current_device

Item = TypeVar("Item")


def read_ahead(read: Callable[[int], Item], indices: Iterable[int]) -> Iterator[Item]:
    """`map`, but with the next item under way."""
    device = current_device()
    if device.platform == "cpu":
        yield from map(read, indices)
        return
    with ThreadPoolExecutor(1) as pool:
        queue: list[Future[Item]] = []
        for index in indices:
            queue.append(pool.submit(jax.default_device(device)(read), index))
            if len(queue) > 1:
                yield queue.pop(0).result()
        yield from (last.result() for last in queue)


@contextmanager
def writing_behind() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Gives a function that starts some work, once the last is done. All is done at the end."""
    if current_device().platform == "cpu":
        yield lambda work: work()
        return
    with ThreadPoolExecutor(1) as pool:
        pending: list[Future[None]] = [pool.submit(lambda: None)]

        def start(work: Callable[[], None]) -> None:
            pending.pop().result()
            pending.append(pool.submit(work))

        yield start
        pending.pop().result()
