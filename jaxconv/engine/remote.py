"""What a worker of a cluster does. All of it is safe to repeat."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxconv.engine.output import OutputFiles
from jaxconv.engine.pages import Fragment, WholePages
from jaxconv.engine.plan import Overflow
from jaxconv.engine.tiles import Tile
from jaxconv.environment import leave_accelerators, tune_environment
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.version import __version__

if TYPE_CHECKING:
    from jaxconv.engine.worker import Worker

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Seal:
    """Bytes right after the end of each output file, for as long as one run is writing it.

    They keep a worker from a file that is not the driver's, or is by now a later run's. No worker
    fills their page. A disk block of their own would be freed only after seconds of other writes.
    """

    token: bytes
    offsets: Mapping[str, int]
    caches: Mapping[str, object]
    """For each file, the driver's `cache_of`."""


def cache_of(descriptor: int) -> object:
    """Equal in two processes only if a file's unflushed bytes are in the same memory for both."""
    boot = _BOOT_ID.read_text() if _BOOT_ID.exists() else os.urandom(16)
    return os.uname().nodename, boot, os.fstat(descriptor).st_dev


@explaining_os_errors()
def as_driver_would(
    version: str, directory: str, platform: str, function: Callable[..., Any], *arguments: Any
) -> Any:
    if version != __version__:
        raise JaxconvError(f"a worker has jaxconv {__version__}, and the driver has {version}")
    tune_environment()
    if platform == "cpu":  # Ray hides no card from a task that asks for none
        leave_accelerators()
    os.chdir(directory if Path(directory).is_dir() else "/")
    return function(*arguments)


def convert_tiles(
    tiles: Sequence[Tile], seal: Seal, device: str
) -> tuple[list[Overflow], list[Fragment]]:
    """Gives the jobs that overflowed, and the bytes left to write."""
    jobs = (job for tile in tiles for segment in tile.segments for job in segment.jobs)
    with ExitStack() as stack:
        names = {name for job in jobs for name, _ in job.places}
        files = OutputFiles({name: _open_sealed(name, seal, stack) for name in names})
        pages, worker = WholePages(files.write), _worker(device)
        overflowed = [job for tile in tiles for job in worker.run(tile, pages.write)]
        for name, descriptor in files.descriptors.items():
            # A host that dies later takes unflushed work with it. The driver's takes the job too.
            if cache_of(descriptor) != seal.caches[name]:
                os.fsync(descriptor)
    return overflowed, pages.leftovers()


def _open_sealed(name: str, seal: Seal, stack: ExitStack) -> int:
    if Path(name).exists():
        descriptor = stack.enter_context(Path(name).open("r+b", 0)).fileno()  # noqa: SIM115
        if os.pread(descriptor, len(seal.token), seal.offsets[name]) == seal.token:
            return descriptor
    raise JaxconvError(
        f"the worker on {os.uname().nodename} does not see the driver's {name}; "
        "every host needs the same storage at the same path"
    )


@cache
def _worker(device: str) -> "Worker":
    from jaxconv.engine.devices import find_devices
    from jaxconv.engine.worker import Worker

    return Worker(find_devices(device)[0])
