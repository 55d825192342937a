"""Running plans. Those that are run together share the reading of their source."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from jaxconv.engine.output import OutputFiles, create_files, discarding
from jaxconv.engine.plan import Job, Overflow, Plan
from jaxconv.engine.threads import Record
from jaxconv.engine.tiles import total_work

Progress = Callable[[str, int, int], None]
"""Is told what is being done, how much of that is done, and how much there is."""


class Workers(Protocol):
    """Threads on this machine, or a cluster."""

    def converting(
        self, jobs: Sequence[Job], files: OutputFiles, record: Record
    ) -> AbstractContextManager[None]:
        """The jobs are converted while the block runs, and all are done when it ends."""


def run(
    plans: Mapping[Path, Plan], workers: Workers, progress: Progress | None = None
) -> dict[Path, set[str]]:
    """Write each plan's files into its folder. Gives the modules that overflowed, by folder."""
    jobs = [_inside(folder, job) for folder, plan in plans.items() for job in plan.jobs]
    sizes = {str(f / name): size for f, plan in plans.items() for name, size in plan.sizes.items()}
    tally = _Tally(jobs, progress)
    with create_files(sizes) as files, workers.converting(jobs, files, tally.record):
        for folder, plan in plans.items():
            for name, render in plan.documents.items():
                if name != plan.entry:
                    (folder / name).write_bytes(render())
            for name, path in plan.copies.items():
                shutil.copyfile(path, folder / name)
            for piece in plan.pieces:
                files.write(str(folder / piece.file), piece.offset, piece.render())
    for folder, plan in plans.items():
        if folder not in tally.overflowed and plan.entry in plan.documents:
            (folder / plan.entry).write_bytes(plan.documents[plan.entry]())
    return tally.overflowed


def rehearse(plan: Plan, workers: Workers) -> set[str]:
    """Like `run`, keeping nothing."""
    tally = _Tally(plan.jobs, None)
    with discarding(plan.sizes) as files, workers.converting(plan.jobs, files, tally.record):
        for render in (*plan.documents.values(), *(piece.render for piece in plan.pieces)):
            render()
    return tally.overflowed.get(Path(), set())


def _inside(folder: Path, job: Job) -> Job:
    return replace(job, places=tuple((f"{folder}/{file}", at) for file, at in job.places))


class _Tally:
    def __init__(self, jobs: Sequence[Job], progress: Progress | None) -> None:
        self.overflowed: dict[Path, set[str]] = {}
        self._done, self._total, self._progress = 0, total_work(jobs), progress

    def record(self, work: int, overflowed: Sequence[Overflow]) -> None:
        for module, file in overflowed:
            self.overflowed.setdefault(Path(file).parent, set()).add(module)
        self._done += work
        if self._progress:
            self._progress("Converting", self._done, self._total)
