"""`jaxconv.batch`."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from jaxconv.api.bulk.jobs import read_jobs
from jaxconv.api.bulk.running import BatchRun
from jaxconv.engine.cluster import connected
from jaxconv.engine.run import Progress
from jaxconv.errors import JaxconvError, check_switches, explaining_os_errors
from jaxconv.recipe import Recipe
from jaxconv.reports import Batch, JobResult


@explaining_os_errors()
def batch(
    jobs: str | Path | Sequence[Mapping[str, Any]],
    *,
    ray: str | None = None,
    device: str = "auto",
    sm: int | None = None,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
    report: Callable[[JobResult], None] | None = None,
) -> Batch:
    """Run many conversions: those of a TOML file, or mappings of `convert`'s arguments.

    A job that fails gives a result that says so. `report` is told of each job as it ends.
    `sm` is for the TensorRT-LLM jobs that name no GPU.
    """
    check_switches(dry_run=dry_run, force=force)
    Recipe.load(None, {"sm": sm})
    if not callable(report or print):
        raise JaxconvError(f"`report` must be a function that takes a job's result, not {report!r}")
    started, (tables, folder) = time.perf_counter(), read_jobs(jobs)
    run = BatchRun(tables, ray is not None, progress, report)
    with nullcontext() if ray is None else connected(ray):
        run.run(run.check(folder, device, force, dry_run, sm))
    results = [job.result for job in run.jobs if job.result]
    passed = all(result.status != "failed" for result in results)
    return Batch(passed, time.perf_counter() - started, results)
