"""Conversion to the other formats, beside llama.cpp and onnxruntime-genai's model builder."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import harness

_API = "import sys, jaxconv; jaxconv.convert(*sys.argv[1:3], **eval(sys.argv[3]))"


def rows(size: str, script: Path, work: Path, runs: int) -> Iterator[list[str]]:
    source, output, floats = harness.smollm2(size), work / "out", work / "bf16.gguf"
    timed = partial(harness.measure, output=output)

    def ours(**options: object) -> dict[str, Callable[[], harness.Timing]]:
        flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        api: harness.Command = [sys.executable, "-c", _API, source, output, repr(options)]
        timed(harness.jaxconv(source, output, *flags))  # compiles

        def uncached() -> harness.Timing:
            return timed(["env", "JAX_ENABLE_COMPILATION_CACHE=0", *api])

        return {
            "`jaxconv convert`": partial(timed, harness.jaxconv(source, output, *flags)),
            "`jaxconv.convert`, no compilation cache": uncached,
        }

    first_step = [
        sys.executable,
        script.resolve(),
        source,
        "--outtype",
        "bf16",
        "--outfile",
        floats,
    ]
    first = harness.measure(first_step, floats)
    yield [
        size,
        "GGUF BF16",
        "`convert_hf_to_gguf.py`",
        f"{first.seconds:.2f} s",
        "",
        f"{first.peak_mib:.0f} MiB",
    ]
    builder = harness.model_builder(source, output)
    groups = {
        **{
            f"GGUF {kind}": {
                "`llama-quantize`": partial(timed, ["llama-quantize", floats, output, kind])
            }
            | ours(to="gguf", type=kind)
            for kind in ("Q4_1", "Q4_K_M")
        },
        "ONNX, 4 bits": {"The model builder": partial(timed, builder)} | ours(to="onnx"),
        "TensorRT-LLM, 8 bits": ours(to="trtllm", bits=8, sm=80),
    }
    for group, jobs in groups.items():
        timings = harness.medians(jobs, runs)
        peer = next((t.seconds for name, t in timings.items() if "jaxconv" not in name), None)
        for name, timing in timings.items():
            ratio = f"{peer / timing.seconds:.1f}x" if peer else ""
            if peer and group.startswith("GGUF") and "jaxconv" in name:
                ratio += f" ({(peer + first.seconds) / timing.seconds:.1f}x)"
            yield [
                size,
                group,
                name,
                f"{timing.seconds:.2f} s",
                ratio,
                f"{timing.peak_mib:.0f} MiB",
            ]
    floats.unlink()


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--converter", type=Path, required=True, help="convert_hf_to_gguf.py")
    parser.add_argument("--sizes", nargs="+", default=["135M", "1.7B"])
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        harness.print_table(
            ["SmolLM2", "Output", "Converter", "Time", "Speed", "Peak memory"],
            (
                row
                for size in options.sizes
                for row in rows(size, options.converter, work, options.runs)
            ),
        )


if __name__ == "__main__":
    main()
