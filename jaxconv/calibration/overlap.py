"""Saving while an accelerator computes. A CPU would only use more memory by it."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from jaxconv.model.loading import current_device


@contextmanager
def writing_behind() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Gives a function that starts some work, once the last is done. All is done at the end.

    The work must not touch the device, which is left to one thread.
    """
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
