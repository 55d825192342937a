"""Quantized sources beside the float one, and beside MNN's exporter, at SmolLM2-1.7B's size."""

from functools import partial
from pathlib import Path

from bench import harness, quantized_checkpoints

JOBS = [
    ("gptq-4", ""),
    ("gptq-8", ""),
    ("gptq-8", "--bits 4"),
    ("gptq-4-act-order", ""),
    *((kind, "") for kind in ("Q4_0", "Q4_K", "Q6_K", "Q8_0")),
    ("Q8_0", "--bits 4"),
]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--llmexport", type=Path, help="MNN's llmexport.py, to time it too")
    parser.add_argument("--model", type=Path, help="the float model; default: SmolLM2-1.7B")
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        floats, output = (options.model or harness.smollm2("1.7B")).resolve(), work / "out"
        sources = {kind: quantized_checkpoints.generate(floats, work, kind) for kind in dict(JOBS)}
        commands = {"bfloat16 | `--bits 4`": harness.jaxconv(floats, output)}
        for kind, flags in JOBS:
            name = f"{kind} | " + (f"`{flags}`" if flags else "codes kept")
            commands[name] = harness.jaxconv(sources[kind], output, *flags.split())
        for command in commands.values():  # fills the page cache and the compilation cache
            harness.measure(command, output)
        if options.llmexport:
            peer = ["--gptq_path", sources["gptq-4"], "--quant_block", quantized_checkpoints.GROUP]
            peer += ["--scale_bit", 32]  # it writes GPTQ's scales as fp32, whatever the graph says
            commands["gptq-4 and bfloat16 | llmexport `--gptq_path`"] = harness.llmexport(
                options.llmexport, floats, output, *peer
            )
        jobs = {name: partial(harness.measure, job, output) for name, job in commands.items()}
        timings = harness.medians(jobs, options.runs)
        first = next(iter(timings.values())).seconds
        harness.print_table(
            ["Source", "Options", "Time", "Against the first row", "Peak memory"],
            (
                [name, f"{t.seconds:.2f} s", f"{t.seconds / first:.2f}", f"{t.peak_mib:.0f} MiB"]
                for name, t in timings.items()
            ),
        )


if __name__ == "__main__":
    main()
