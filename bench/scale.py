"""Time and memory for generated checkpoints of other shapes and sizes. The largest need 50 GB."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bench import checkpoints, harness

FORMATS = {
    "mnn": (),
    "gguf": ("--to", "gguf"),
    "onnx": ("--to", "onnx"),
    "ggmf": ("--to", "ggmf"),
    "trtllm": ("--to", "trtllm", "--bits", "4", "--sm", "80"),
}


def rows(name: str, formats: Sequence[str], work: Path, runs: int) -> Iterator[list[str]]:
    source, output = checkpoints.generate(name, work), work / "out"
    weights = harness.folder_bytes(source, "*.safetensors") / 2e9
    for to in formats:
        job = partial(harness.measure, harness.jaxconv(source, output, *FORMATS[to]), output)
        job()  # fills the compilation cache
        timing = harness.medians({name: job}, runs)[name]
        times = [f"{seconds:.2f} s" for seconds in (timing.seconds, timing.seconds / weights)]
        floor = f"{harness.reading_and_writing(source, output).seconds:.2f} s"
        yield [name, to, f"{weights:.1f}B", *times, floor, f"{timing.peak_mib:.0f} MiB"]
    output.unlink()
    shutil.rmtree(source)


def main() -> None:
    parser = harness.parser(__doc__)
    names = list(checkpoints.CONFIGS)
    parser.add_argument("--models", nargs="+", default=names, choices=names)
    parser.add_argument("--to", nargs="+", default=["mnn"], choices=FORMATS)
    options = parser.parse_args()
    times = ("Time", "Per billion weights", "Reading and writing")
    with harness.workspace(options.work) as work:
        harness.print_table(
            ["Shapes", "Format", "Weights", *times, "Peak memory"],
            (row for name in options.models for row in rows(name, options.to, work, options.runs)),
        )


if __name__ == "__main__":
    main()
