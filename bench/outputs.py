"""Size, weight error and speed in MNN of our output and of llmexport's, at 4 bits and block 64."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from bench import harness
from jaxconv.model.binding import bind
from jaxconv.model.loading import load, row_ranges
from jaxconv.sources.folder import read_folder
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.mnn.runtime import Runtime

PROMPT, DECODED = list(range(1000, 1256)), list(range(2000, 2032))


def weight_error(source: Path, output: Path) -> float:
    """Root mean square over all matrices, relative to that of the weights."""
    originals = bind(read_folder(source)).weights
    error = total = 0.0
    for stored in MnnFolder.open(output).contents():
        if len(stored.weight.shape) == 2:
            for start, stop in row_ranges(stored.weight):
                exact = load(originals[stored.info.name], start, stop)
                error += float(((load(stored.weight, start, stop) - exact) ** 2).sum())
                total += float((exact**2).sum())
    return float((error / total) ** 0.5)


def rates(runtime: Runtime) -> tuple[float, float]:
    """Tokens a second in prefill and in decoding."""
    runtime.reset()
    started = time.perf_counter()
    runtime.logits(PROMPT)
    prefilled = time.perf_counter()
    for token in DECODED:
        runtime.logits([token])
    return len(PROMPT) / (prefilled - started), len(DECODED) / (time.perf_counter() - prefilled)


def rows(size: str, script: Path, work: Path, runs: int) -> Iterator[list[str]]:
    source = harness.smollm2(size)
    outputs = {"llmexport": work / "theirs", "jaxconv": work / "ours"}
    harness.measure(harness.llmexport(script, source, outputs["llmexport"]), outputs["llmexport"])
    harness.measure(harness.jaxconv(source, outputs["jaxconv"]), outputs["jaxconv"])
    runtimes = {name: Runtime(folder) for name, folder in outputs.items()}
    rounds = [{name: rates(runtime) for name, runtime in runtimes.items()} for _ in range(runs + 1)]
    for name, folder in outputs.items():
        speeds = zip(*(measured[name] for measured in rounds[1:]), strict=True)
        yield [
            size,
            name,
            f"{harness.folder_bytes(folder, 'llm.mnn.weight'):,}",
            f"{weight_error(source, folder):.5f}",
            *(f"{statistics.median(speed):.1f}" for speed in speeds),
        ]


def main() -> None:
    parser = harness.parser(__doc__, peer=True)
    parser.add_argument("--sizes", nargs="+", default=["135M", "1.7B"])
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        harness.print_table(
            ["SmolLM2", "Converter", "Weight bytes", "Weight error", "Prefill", "Decoding"],
            (
                r
                for size in options.sizes
                for r in rows(size, options.llmexport, work, options.runs)
            ),
        )


if __name__ == "__main__":
    main()
