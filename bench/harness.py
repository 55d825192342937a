"""Timing whole processes. This one stays small, since a child's peak memory starts from it."""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path | int]

# Importing MNN.tools installs a package and sends telemetry, unless its logger cannot be imported.
_LLMEXPORT = """
import os, runpy, sys
sys.modules["MNN.tools.utils.log"] = None
script = sys.argv.pop(1)
sys.path.insert(0, os.path.dirname(script))
runpy.run_path(script)["main"]()
"""
_COPY = """
import pathlib, sys
source, size, output = pathlib.Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
buffer = bytearray(2**22)
for path in source.iterdir() if source.is_dir() else [source]:
    with path.open("rb", 0) as file:
        while file.readinto(buffer): pass
with open(output, "wb", 0) as file:
    while size > 0: size -= file.write(memoryview(buffer)[:size])
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float


def parser(description: str | None, *, peer: bool = False) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--runs", type=int, default=5, help="rounds; the median is reported")
    result.add_argument("--work", type=Path, help="where to put temporary models")
    if peer:
        result.add_argument("--llmexport", type=Path, required=True, help="MNN's llmexport.py")
    return result


@contextmanager
def workspace(parent: Path | None) -> Iterator[Path]:
    """A temporary folder, which also holds the compilation cache."""
    for package in ("jaxconv", "kernels"):  # as installing does, and Python may be told not to
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name).resolve()
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "cache")
        yield folder


def apart(function: Callable[..., None], *arguments: object) -> None:
    """In a process of its own, to keep this one small."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


def smollm2(size: str) -> Path:
    return hub(f"HuggingFaceTB/SmolLM2-{size}-Instruct")


def hub(name: str) -> Path:
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=patterns))


def jaxconv(source: Path, output: Path, *options: str | Path | int) -> Command:
    return [sys.executable, "-m", "jaxconv", "convert", source, "-o", output, *options]


def llmexport(script: Path, source: Path, output: Path, *options: str | Path | int) -> Command:
    arguments = ["--path", source, "--export", "mnn", "--dst_path", output, *options]
    return [sys.executable, "-c", _LLMEXPORT, script.resolve(), *arguments]  # type: ignore[list-item]


def model_builder(source: Path, output: Path) -> Command:
    """onnxruntime-genai's, at 4 bits."""
    program = [
        "env",
        "ORT_DISABLE_TELEMETRY=1",
        sys.executable,
        "-m",
        "onnxruntime_genai.models.builder",
    ]
    places: Command = ["-i", source, "-o", output, "-c", output.with_name("hub")]
    return [*program, *places, "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]


def measure(command: Command, output: Path, writes: bool = True) -> Timing:
    """Run a command, which must write `output` if it `writes`. That is removed first."""
    shutil.rmtree(output, ignore_errors=True)
    output.unlink(missing_ok=True)
    os.sync()  # or the last run's writing slows this one
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), cwd=output.parent, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode or (writes and not output.exists()):
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
    return Timing(seconds, usage.ru_maxrss / 1024)


def reading_and_writing(source: Path, output: Path) -> Timing:
    """Read the source, and replace the output by as many bytes, with nothing between."""
    size = output.stat().st_size if output.is_file() else folder_bytes(output, "**/*")
    return measure([sys.executable, "-S", "-c", _COPY, source, size, output], output)


def medians(jobs: Mapping[str, Callable[[], Timing]], runs: int) -> dict[str, Timing]:
    """The jobs take turns, so that a noisy minute falls on all of them."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(runs)]
    return {
        name: Timing(
            statistics.median(timings[name].seconds for timings in rounds),
            max(timings[name].peak_mib for timings in rounds),
        )
        for name in jobs
    }


def folder_bytes(folder: Path, pattern: str = "*") -> int:
    return sum(path.stat().st_size for path in folder.glob(pattern))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
