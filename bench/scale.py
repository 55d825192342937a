"""Time and memory for generated checkpoints of other shapes and sizes. The 17B one needs 45 GB."""

import shutil
from functools import partial
from pathlib import Path

from bench import checkpoints, harness


def row(name: str, work: Path, runs: int) -> list[str]:
    source, output = checkpoints.generate(name, work), work / "out"
    job = partial(harness.measure, harness.jaxconv(source, output), output)
    job()  # fills the compilation cache
    timing = harness.medians({name: job}, runs)[name]
    weights = harness.folder_bytes(source, "*.safetensors") / 2e9
    shutil.rmtree(source)
    shutil.rmtree(output)
    times = [f"{seconds:.2f} s" for seconds in (timing.seconds, timing.seconds / weights)]
    return [name, f"{weights:.1f}B", *times, f"{timing.peak_mib:.0f} MiB"]


def main() -> None:
    parser = harness.parser(__doc__)
    names = list(checkpoints.CONFIGS)
    parser.add_argument("--models", nargs="+", default=names, choices=names)
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        harness.print_table(
            ["Shapes", "Weights", "Time", "Per billion weights", "Peak memory"],
            (row(name, work, options.runs) for name in options.models),
        )


if __name__ == "__main__":
    main()
