"""The accelerator's tests, and its speed. It needs no network, runtime or downloaded model."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from bench import checkpoints, harness

PARTS = ("tests", "kernels", "conversion", "gptq")
_READ_BYTES = 2**23


def read_seconds(path: Path, threads: int) -> float:
    def read(first: int) -> None:
        buffer = bytearray(_READ_BYTES)
        for offset in range(first * _READ_BYTES, path.stat().st_size, threads * _READ_BYTES):
            os.preadv(file.fileno(), [buffer], offset)

    started = time.perf_counter()
    with path.open("rb", 0) as file, ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
    return time.perf_counter() - started


def from_disk(path: Path, measure: Callable[[], float]) -> float:
    os.sync()
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return measure()


def conversion_rows(source: Path, output: Path, runs: int) -> Iterator[list[str]]:
    path = source / "model.safetensors"

    def convert(*options: str) -> float:
        return harness.measure(harness.jaxconv(source, output, *options), output).seconds

    jobs = {
        "Reading, 1 thread": partial(read_seconds, path, 1),
        "Reading, 8 threads": partial(read_seconds, path, 8),
        "`convert`": convert,
        "`convert --device cpu`": partial(convert, "--device", "cpu"),
        "`convert --to gguf`": partial(convert, "--to", "gguf"),
    }
    for name, job in jobs.items():
        job()  # compiles
        cached, cold = statistics.median(job() for _ in range(runs)), from_disk(path, job)
        yield [
            name,
            *(f"{s:.1f} s, {path.stat().st_size / s / 1e9:.2f} GB/s" for s in (cold, cached)),
        ]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if "tests" in options.only:
        parallel = ["-n", "8"] if find_spec("xdist") else []
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", *parallel, "tests/test_accelerator.py"],
            check=True,
        )
    if "kernels" in options.only:
        subprocess.run([sys.executable, "-m", "bench.kernels"], check=True)
    if not {"conversion", "gptq"}.intersection(options.only):
        return
    with harness.workspace(options.work) as work:
        source, output = checkpoints.generate("Qwen3-8B", work), work / "out"
        if "conversion" in options.only:
            rows = conversion_rows(source, output, options.runs)
            harness.print_table(["Qwen3-8B", "From disk", "From the page cache"], rows)
        if "gptq" in options.only:
            timing = harness.measure(harness.jaxconv(source, output, "--method", "gptq"), output)
            print(f"`--method gptq`: {timing.seconds:.0f} s, {timing.peak_mib:.0f} MiB on the host")


if __name__ == "__main__":
    main()
