"""Each method's loss in MNN, time and memory, beside MNN's exporter. Every job runs once."""

import multiprocessing
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import harness, judge

ON_THE_SMALLEST = (
    "--method hqq",
    "--method search",
    "--method awq",
    "--target-bpw 4.5",
    "--target-bpw 4.5 --method gptq",
    "--bits 3",
    "--bits 3 --method gptq",
)


def rows(size: str, options: Any, work: Path) -> Iterator[list[str]]:
    source, output, smallest = harness.smollm2(size), work / "out", size == "135M"
    text = judge.write_text(options.prose, work / "text.txt")
    commands = {"llmexport": harness.llmexport(options.llmexport, source, output)}
    for flags in ("--method rtn", "--method gptq") + ON_THE_SMALLEST * smallest:
        commands[f"`{flags}`"] = harness.jaxconv(source, output, *flags.split())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        if smallest:
            peer = harness.llmexport(options.llmexport, source, output, "--hqq")
            commands["llmexport `--hqq`"] = peer
        if smallest and options.llmexport_awq:
            pool.apply(judge.write_samples, (source, work / "samples"))
            flags = ("--awq", "--calib_data", work / "samples")
            commands["llmexport `--awq`"] = harness.llmexport(
                options.llmexport_awq, source, output, *flags
            )
        first = None
        for name, command in commands.items():
            timing = harness.measure(command, output)
            normal, low = pool.apply(judge.divergences, (source, text, output))
            first = first or (normal, low)
            yield [
                size,
                name,
                f"{harness.folder_bytes(output, 'llm.mnn.weight') / 1e6:.1f} MB",
                f"{normal:.4f} ({first[0] / normal:.1f}x)",
                f"{low:.4f} ({first[1] / low:.1f}x)",
                f"{timing.seconds:.1f} s",
                f"{timing.peak_mib:.0f} MiB",
            ]


def main() -> None:
    parser = harness.parser(__doc__, peer=True)
    parser.add_argument("--llmexport-awq", type=Path, help="a later one: 3.6.1's AWQ crashes")
    parser.add_argument("--prose", type=Path, required=True, help="WikiText-2's test split")
    parser.add_argument("--sizes", nargs="+", default=["135M", "360M", "1.7B"])
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        os.environ |= {"HF_DATASETS_OFFLINE": "1", "HF_DATASETS_CACHE": str(work / "datasets")}
        harness.print_table(
            ["SmolLM2", "Method", "Weights", "KL, `normal`", "KL, `low`", "Time", "Peak memory"],
            (row for size in options.sizes for row in rows(size, options, work)),
        )


if __name__ == "__main__":
    main()
