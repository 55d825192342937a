"""Conversion time and memory beside MNN's exporter, at 4 bits and block 64."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import harness

_API = "import sys, jaxconv; jaxconv.convert(*sys.argv[1:])"


def rows(size: str, script: Path, work: Path, runs: int) -> Iterator[list[str]]:
    source, output = harness.smollm2(size), work / "out"
    ours = harness.jaxconv(source, output)
    api: harness.Command = [sys.executable, "-c", _API, source, output]

    def without_cache(command: harness.Command) -> harness.Timing:
        shutil.rmtree(work / "cache", ignore_errors=True)
        return harness.measure(command, output)

    harness.measure(ours, output)  # reads the source into the page cache
    timings = harness.medians(
        {
            "llmexport": lambda: harness.measure(harness.llmexport(script, source, output), output),
            "`jaxconv.convert`, no compilation cache": lambda: without_cache(api),
            "`jaxconv convert`, first run": lambda: without_cache(ours),
            "`jaxconv convert`": lambda: harness.measure(ours, output),
        },
        runs,
    )
    for name, timing in timings.items():
        ratio = timings["llmexport"].seconds / timing.seconds
        yield [size, name, f"{timing.seconds:.2f} s", f"{ratio:.1f}x", f"{timing.peak_mib:.0f} MiB"]


def main() -> None:
    parser = harness.parser(__doc__, peer=True)
    parser.add_argument("--sizes", nargs="+", default=["135M", "360M", "1.7B"])
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        harness.print_table(
            ["SmolLM2", "Converter", "Time", "Speed", "Peak memory"],
            (
                r
                for size in options.sizes
                for r in rows(size, options.llmexport, work, options.runs)
            ),
        )


if __name__ == "__main__":
    main()
