"""`jaxconv batch`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import jaxconv
from jaxconv.cli import display
from jaxconv.reports import Batch, JobResult, size_text


def batch(
    jobs: Annotated[Path, typer.Argument(help="A TOML file with a table for each job.")],
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, gpu or tpu.")] = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the plans only.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace outdated outputs.")] = False,
    as_json: display.JsonFlag = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print errors only.")] = False,
) -> None:
    """Convert many models and schemes."""

    def report(job: JobResult) -> None:
        """At once, since the summary may be hours away."""
        lines = [("note", note) for note in job.notes if not (quiet or as_json)]
        for kind, text in [*lines, *([("error", job.error)] if job.error else [])]:
            print(f"{kind}: job {job.number}: {display.printable(text)}", file=sys.stderr)

    with display.progress_bar(quiet) as progress:
        result = jaxconv.batch(
            jobs,
            ray=ray,
            device=device,
            dry_run=dry_run,
            force=force,
            progress=progress,
            report=report,
        )
    if as_json:
        display.print_json(result)
    elif not quiet:
        _print_summary(result)
    raise typer.Exit(not result.passed)


def _print_summary(result: Batch) -> None:
    rows = [("job", "status", "size", "bits", "output")]
    for job in result.jobs:
        size, bits = (size_text(job.size), f"{job.bits_per_weight:.2f}") if job.size else ("", "")
        rows.append((str(job.number), job.status, size, bits, job.output))
    display.print_table(rows, "><>><")
    counts = Counter(job.status for job in result.jobs)
    print(", ".join(f"{n} {status}" for status, n in counts.items()), f"in {result.seconds:.1f} s")
