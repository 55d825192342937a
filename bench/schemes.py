"""Time per byte read and written, for other schemes and source types, at SmolLM2-1.7B's size."""

from pathlib import Path

from bench import checkpoints, harness

JOBS = [
    *(("bfloat16", f"--bits {bits}") for bits in (4, 1, 2, 3, 5, 6, 7, 8, 16)),
    *(("bfloat16", f"--block {block}") for block in (32, 128, 0)),
    ("bfloat16", "--bits 5 --block 16"),
    ("bfloat16", "--sym --scale-bits 32"),
    ("float16", "--bits 4"),
    ("float32", "--bits 4"),
]


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    with harness.workspace(options.work) as work:
        output, moved = work / "out", {}
        sources = {dtype: checkpoints.generate("SmolLM2-1.7B", work, dtype) for dtype in dict(JOBS)}

        def convert(name: str, source: Path, flags: str) -> harness.Timing:
            command = harness.jaxconv(source, output, *flags.split())
            # A virtual machine is slow to supply pages that it has not just used.
            harness.measure(command, output)
            timing = harness.measure(command, output)
            moved[name] = harness.folder_bytes(source) + harness.folder_bytes(output)
            return timing

        named = {f"{dtype} | `{flags}`": (sources[dtype], flags) for dtype, flags in JOBS}
        jobs = {name: lambda name=name: convert(name, *named[name]) for name in named}
        timings = harness.medians(jobs, options.runs)
        rates = {name: timing.seconds / moved[name] for name, timing in timings.items()}
        first = next(iter(rates.values()))
        harness.print_table(
            ["Source", "Options", "Time", "Time per byte, against the first row"],
            ([n, f"{t.seconds:.2f} s", f"{rates[n] / first:.2f}"] for n, t in timings.items()),
        )


if __name__ == "__main__":
    main()
