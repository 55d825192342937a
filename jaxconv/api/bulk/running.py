"""Checking a batch's jobs, and then running them in groups that share a source."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxconv.api.add_adapters import add_adapters
from jaxconv.api.bulk.freshness import input_places, is_up_to_date
from jaxconv.api.bulk.jobs import Table, job_arguments
from jaxconv.api.order import Order
from jaxconv.api.writing import Writing, write
from jaxconv.engine.cluster import Cluster
from jaxconv.engine.run import Progress
from jaxconv.engine.threads import Threads
from jaxconv.engine.tiles import total_work
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.reports import Conversion, JobResult, Status

# On a cluster. Each holds its plans and tokenizer in the driver's memory.
_GROUPS_AT_ONCE = 8


@dataclass(eq=False)
class Job:
    number: int
    table: Table
    arguments: dict[str, Any] = field(default_factory=dict)
    device: str = "auto"
    work: int = 0
    planned: Writing | None = None
    result: JobResult | None = None

    @cached_property
    def order(self) -> Order:
        return Order.parse(**self.arguments)


class BatchRun:
    def __init__(
        self,
        tables: Sequence[Table],
        clustered: bool,
        progress: Progress | None,
        report: Callable[[JobResult], None] | None,
    ) -> None:
        self.jobs = [Job(number, table) for number, table in enumerate(tables, 1)]
        self._clustered, self._report = clustered, report
        self._progress = progress or (lambda label, done, total: None)
        self._done: Counter[Job] = Counter()
        self._sum = self._total = 0
        self._stopped, self._lock = threading.Event(), threading.Lock()

    def check(
        self, folder: Path, device: str, force: bool, dry_run: bool, sm: int | None = None
    ) -> list[list[Job]]:
        """Gives the groups that are left to run."""
        groups: dict[object, list[Job]] = {}
        outputs: dict[Path, Job] = {}
        for job in self.jobs:
            with self._failing([job]):
                job.arguments = {"force": force} | job_arguments(job.table, folder)
                job.device = job.arguments.pop("device", device)
                other = outputs.setdefault(job.arguments["output"].resolve(), job)
                if other is not job:
                    raise JaxconvError(f"job {other.number} has the same output")
                if sm and job.order.target.lacks_sm(job.order.recipe):
                    job.arguments["sm"] = sm
                    del job.order
                order = job.order
                adapters = [(request.source, request.scale) for request in order.merged]
                key = (order.source, order.tokenizer, *adapters, job.device)
                groups.setdefault(key, []).append(job)
        for index, group in enumerate(groups.values()):
            self._progress("Checking", index, len(groups))
            self._check_group(group, outputs, dry_run)
            for job in group if index else ():  # they are made again: hundreds would fill memory
                job.planned = None
        self._total = sum(job.work for job in self.jobs)
        return [part for group in groups.values() for part in self._parts(group)]

    def run(self, groups: list[list[Job]]) -> None:
        if not self._clustered:
            for group in groups:
                self._run_group(group)
            return
        with ThreadPoolExecutor(_GROUPS_AT_ONCE) as drivers, ThreadPoolExecutor(256) as waiters:
            try:
                futures = [
                    waiters.submit(self._send, group[0])
                    if group[0].order.recipe.needs_text
                    else drivers.submit(self._run_group, group)
                    for group in groups
                ]
                for future in futures:
                    future.result()
            finally:
                self._stopped.set()

    def _check_group(self, group: list[Job], outputs: dict[Path, Job], dry_run: bool) -> None:
        with self._failing(group):
            source = group[0].order.open()
            for job in group:
                with self._failing([job]):
                    order = job.order
                    _refuse_overlap(job, input_places(order, source), outputs)
                    if is_up_to_date(order, source, outputs):
                        self._finish(job, "up to date")
                        continue
                    if order.only_adds_adapters:
                        job.work, report = 1, add_adapters(order, dry_run=True)
                    else:
                        job.planned = Writing.plan(order, source)
                        job.work = total_work(job.planned.draft.planned.plan.jobs)
                        report = job.planned.report(0.0, dry_run=True)
                    if dry_run:
                        self._finish(job, "planned", report)

    def _parts(self, group: list[Job]) -> list[list[Job]]:
        """Jobs that need no text go together, and so do those of one text but on a cluster."""
        parts: dict[object, list[Job]] = {}
        for job in (job for job in group if not job.result):
            order = job.order
            alone = order.only_adds_adapters or (self._clustered and order.recipe.needs_text)
            key = job if alone else (order.recipe.needs_text, order.recipe.calib)
            parts.setdefault(key, []).append(job)
        return list(parts.values())

    def _run_group(self, group: list[Job]) -> None:
        with self._failing(group):
            try:
                conversions = self._convert(group)
            except JaxconvError:
                if len(group) == 1:
                    raise
                for job in group:  # to find which of them it is the fault of
                    self._run_group([job])
                return
            for job, conversion in zip(group, conversions, strict=True):
                self._finish(job, "converted", conversion)

    @explaining_os_errors()
    def _convert(self, group: list[Job]) -> list[Conversion]:
        if self._stopped.is_set():
            raise KeyboardInterrupt
        first, device = group[0].order, group[0].device
        if first.only_adds_adapters:
            return [add_adapters(first, dry_run=False)]
        writings = [job.planned for job in group if job.planned]
        if not writings:
            source = first.open()
            writings = [Writing.plan(job.order, source) for job in group]
        for job in group:
            job.planned = None

        def progress(label: str, done: int, total: int) -> None:
            self._progress(label, done, total)
            if label == "Converting":
                self._advance({job: job.work * done // total for job in group})

        workers = Cluster(device, self._stopped) if self._clustered else Threads(device)
        return write(writings, workers, device, progress)

    def _send(self, job: Job) -> None:
        with self._failing([job]):
            table = job.arguments | {"device": job.device}
            result = Cluster(job.device, self._stopped).call(_run_alone, table)
            # It is up to date if its worker died between finishing and saying so.
            self._finish(job, "failed" if result.error else "converted", result, result.error)

    @contextmanager
    def _failing(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Whatever goes wrong with some jobs, the others go on."""
        try:
            with explaining_os_errors():
                yield
        except Exception as error:
            message = str(error) if isinstance(error, JaxconvError) else repr(error)
            for job in jobs:
                if not job.result:
                    self._finish(job, "failed", error=message)

    def _finish(
        self,
        job: Job,
        status: Status,
        made: Conversion | JobResult | None = None,
        error: str | None = None,
    ) -> None:
        source, output = (
            str({**job.table, **job.arguments}.get(k, "")) for k in ("source", "output")
        )
        figures = (made.size, made.bits_per_weight, made.seconds, made.notes) if made else ()
        job.planned, job.result = (
            None,
            JobResult(job.number, source, output, status, error, *figures),
        )
        if job.work and status != "planned":
            self._advance({job: job.work})
        with self._lock:
            if self._report:
                self._report(job.result)

    def _advance(self, done: dict[Job, int]) -> None:
        with self._lock:
            for job, work in done.items():
                self._sum += max(work - self._done[job], 0)
                self._done[job] = max(work, self._done[job])
            self._progress("All jobs", self._sum, self._total)


def _refuse_overlap(job: Job, inputs: Sequence[Path], outputs: dict[Path, Job]) -> None:
    """A plan holds offsets into its source, and would be wrong for the one that replaced it."""
    own = job.arguments["output"].resolve()
    for place, what in [*((path, "reads") for path in inputs), (own.parent, "writes inside")]:
        for folder in (place, *place.parents):
            if outputs.get(folder, job) is not job:
                raise JaxconvError(
                    f"it {what} the output of job {outputs[folder].number}; run it afterwards"
                )


def _run_alone(table: Table) -> JobResult:
    """On a worker."""
    run = BatchRun([table], False, None, None)
    run.run(run.check(Path(), "auto", force=False, dry_run=False))
    assert run.jobs[0].result
    return run.jobs[0].result
