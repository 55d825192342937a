"""KL divergence in llama.cpp, of our GGUF files and of its own. Its programs must be on PATH."""

import re
import subprocess
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from bench import harness, judge

_CALIBRATION_MODULES = ("argparse", "calendar", "heapq", "zipapp")


def llama_cpp(program: str, *arguments: object) -> str:
    done = subprocess.run([program, *map(str, arguments)], check=True, capture_output=True)
    return (done.stdout + done.stderr).decode(errors="replace")


def write_calibration_text(prose: Path, path: Path) -> Path:
    """Of the same kinds as the judge's text, and apart from it. About as long as our own."""
    library = Path(sysconfig.get_path("stdlib"))
    code = [(library / f"{name}.py").read_text()[:8000] for name in _CALIBRATION_MODULES]
    path.write_text("\n\n".join([prose.read_text()[-36000:], *code]))
    return path


def rows(source: Path, prose: Path, work: Path) -> Iterator[list[str]]:
    floats, output, base, matrix = (work / name for name in ("bf16", "out", "base", "imatrix.gguf"))
    harness.measure(harness.jaxconv(source, floats, "--to", "gguf", "--type", "bf16"), floats)
    text, window = judge.write_text(prose, work / "text.txt"), ("-c", 512)
    llama_cpp("llama-perplexity", "-m", floats, "-f", text, *window, "--kl-divergence-base", base)
    calibration = write_calibration_text(prose, work / "calibration.txt")

    def ours(*options: str) -> harness.Command:
        return harness.jaxconv(source, output, "--to", "gguf", "--type", *options)

    def row(kind: str, name: str, command: harness.Command, before: float = 0) -> list[str]:
        seconds = before + harness.measure(command, output).seconds
        report = llama_cpp(
            "llama-perplexity", "-m", output, "--kl-divergence-base", base, "--kl-divergence"
        )
        (kl,) = re.findall(r"Mean +KLD: +([\d.]+) ± +([\d.]+)", report)
        size = f"{output.stat().st_size / 1e6:.1f} MB"
        return [kind, name, size, "{:.4f} ± {:.4f}".format(*map(float, kl)), f"{seconds:.0f} s"]

    yield row("Q4_K_M", "`--method gptq`", ours("q4_k_m", "--method", "gptq"))
    measuring = [
        "llama-imatrix",
        "-m",
        floats,
        "-f",
        calibration,
        *window,
        "--no-ppl",
        "-o",
        matrix,
    ]
    seconds = harness.measure(measuring, matrix).seconds
    quantizing = ["llama-quantize", "--imatrix", matrix, floats, output, "Q4_K_M"]
    yield row("Q4_K_M", "llama.cpp, with an importance matrix", quantizing, seconds)
    for kind in ("Q4_K_M", "Q4_1"):
        yield row(kind, "jaxconv", ours(kind))
        yield row(kind, "llama.cpp", ["llama-quantize", floats, output, kind])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--prose", type=Path, required=True, help="WikiText-2's test split")
    parser.add_argument("--size", default="1.7B")
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        table = rows(harness.smollm2(options.size), options.prose, work)
        harness.print_table(["Type", "Converter", "Size", "KL", "Time"], table)


if __name__ == "__main__":
    main()
