"""Converting tiles on a Ray cluster with shared storage. Ray schedules, and retries what dies."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxconv.engine.output import OutputFiles
from jaxconv.engine.plan import Job
from jaxconv.engine.remote import Seal, as_driver_would, cache_of, convert_tiles
from jaxconv.engine.threads import TILE_WEIGHTS, Record
from jaxconv.engine.tiles import Tile, cut, total_work
from jaxconv.errors import JaxconvError, install_advice
from jaxconv.version import __version__

# The tiles in a task: enough to outweigh starting it, and few enough to be cheap to lose.
TASK_TILES = (64, 1024)
_TASKS_A_DEVICE = 4  # a core runs them in turn; a GPU at once, since they mostly read and write
_RETRIES = 5


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the program has made already is used, and left open."""
    if find_spec("ray") is None:
        raise JaxconvError(f"this needs Ray: {install_advice('ray')}")
    if address == "local" or not address or "://" in address:
        raise JaxconvError("`ray` must be the HOST:PORT of a cluster that this host is in, or auto")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise JaxconvError(f"the Ray cluster at {address} cannot be joined: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@dataclass(frozen=True)
class Cluster:
    device: str = "auto"
    stopped: threading.Event = field(default_factory=threading.Event)
    """Ends every wait, from any thread."""

    @contextmanager
    def converting(self, jobs: Sequence[Job], files: OutputFiles, record: Record) -> Iterator[None]:
        import ray

        platform = self._platform()
        sizes = {name: os.fstat(own).st_size for name, own in files.descriptors.items()}
        caches = {name: cache_of(own) for name, own in files.descriptors.items()}
        seal = Seal(os.urandom(16), sizes, caches)
        for name, descriptor in files.descriptors.items():
            files.write(name, sizes[name], seal.token)
            os.fsync(descriptor)
        devices = ray.cluster_resources().get(platform.upper(), 1)
        least, most = (tiles * TILE_WEIGHTS[platform] for tiles in TASK_TILES)
        share = min(max(total_work(jobs) / (_TASKS_A_DEVICE * devices), least), most)
        lots = _lots(cut(jobs, TILE_WEIGHTS[platform]), share)
        task = self._task(platform, 1, 1 / _TASKS_A_DEVICE)
        work = {task(convert_tiles, lot, seal, platform): sum(t.work for t in lot) for lot in lots}
        with self._finishing(work) as results:
            yield
            for reference, (overflowed, fragments) in results:
                for fragment in fragments:
                    files.write(*fragment)
                record(work[reference], overflowed)
        for name, descriptor in files.descriptors.items():
            os.ftruncate(descriptor, sizes[name])

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """For work that uses a whole accelerator, or else all of a host's cores."""
        import ray

        platform = self._platform()
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        cpus = min(filter(None, cores), default=1) if platform == "cpu" else 1
        with self._finishing([self._task(platform, cpus, 1)(function, *arguments)]) as results:
            return next(results)[1]

    def _platform(self) -> str:
        import ray

        present = [
            kind for kind in ("gpu", "tpu", "cpu") if kind.upper() in ray.cluster_resources()
        ]
        if self.device not in (*present, "auto") or "cpu" not in present:
            missing = self.device if "cpu" in present else "cpu"
            raise JaxconvError(f"the Ray cluster has no {missing.upper()}")
        return present[0] if self.device == "auto" else self.device

    def _task(self, platform: str, cpus: int, gpus: float) -> Callable[..., Any]:
        import ray

        # JAX keeps the card that it starts on, and its memory there, whichever Ray assigns next.
        calls = 0 if platform == "cpu" else 1
        remote: Any = ray.remote(max_calls=calls, max_retries=_RETRIES)(as_driver_would)
        needs: dict[str, Any] = {"gpu": {"num_gpus": gpus}, "tpu": {"resources": {"TPU": 1}}}
        placed = remote.options(num_cpus=cpus, **needs.get(platform, {}))
        return lambda *arguments: placed.remote(__version__, str(Path.cwd()), platform, *arguments)

    @contextmanager
    def _finishing(self, references: Any) -> Iterator[Iterator[tuple[Any, Any]]]:
        """Results as they come. Tasks that are left when the block ends are cancelled."""
        import ray

        pending = list(references)

        def results() -> Iterator[tuple[Any, Any]]:
            while pending:
                if self.stopped.is_set():
                    raise KeyboardInterrupt
                done, pending[:] = ray.wait(pending, timeout=0.2)
                yield from ((reference, _result(reference)) for reference in done)

        try:
            yield results()
        finally:
            for reference in pending:
                ray.cancel(reference)


def _result(reference: Any) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        last = str(cause).strip().rpartition("\n")[2]
        message = str(cause) if isinstance(cause, JaxconvError) else f"a worker failed: {last}"
        raise JaxconvError(message) from None


def _lots(tiles: Iterator[Tile], work: float) -> Iterator[list[Tile]]:
    lot, filled = [], 0
    for tile in tiles:
        lot.append(tile)
        if (filled := filled + tile.work) >= work:
            yield lot
            lot, filled = [], 0
    if lot:
        yield lot
