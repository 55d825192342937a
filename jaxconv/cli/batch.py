"""`jaxconv batch`."""

import sys
from collections import Counter
from typing import Any

import click

import jaxconv
from jaxconv.cli import display, options
from jaxconv.reports import Batch, JobResult, size_text


@click.command()
@click.argument("jobs", type=options.FILE)
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
@options.default_device
@click.option("--sm", type=int, help="For the trtllm jobs that name no GPU.")
@options.switch("--dry-run", "Check the plans only.")
@options.switch("--force", "Replace outdated outputs.")
@options.as_json
@options.quiet
def batch(as_json: bool, quiet: bool, **given: Any) -> None:
    """Convert many models and schemes. JOBS is a TOML file with a table for each."""

    def report(job: JobResult) -> None:
        """At once, since the summary may be hours away."""
        lines = [("note", note) for note in job.notes if not (quiet or as_json)]
        for kind, text in [*lines, *([("error", job.error)] if job.error else [])]:
            print(f"{kind}: job {job.number}: {display.printable(text)}", file=sys.stderr)

    with display.progress_bar(quiet) as progress:
        result = jaxconv.batch(**given, progress=progress, report=report)
    if as_json:
        display.print_json(result)
    elif not quiet:
        _print_summary(result)
    sys.exit(not result.passed)


def _print_summary(result: Batch) -> None:
    rows = [("job", "status", "size", "bits", "output")]
    for job in result.jobs:
        size, bits = (size_text(job.size), f"{job.bits_per_weight:.2f}") if job.size else ("", "")
        rows.append((str(job.number), job.status, size, bits, job.output))
    display.print_table(rows, "><>><")
    counts = Counter(job.status for job in result.jobs)
    print(", ".join(f"{n} {status}" for status, n in counts.items()), f"in {result.seconds:.1f} s")
