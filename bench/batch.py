"""A batch beside separate conversions, and on Ray beside this process. Weights are random."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import jaxconv
from bench import checkpoints, harness
from jaxconv.engine.cluster import connected
from jaxconv.environment import tune_environment
from tests.support.ray_cluster import ADDRESS, beside_a_cluster

SCHEMES: Sequence[dict[str, int]] = (
    {"bits": 3},
    {"bits": 4},
    {"bits": 4, "block": 32},
    {"bits": 8},
)


def rows(
    name: str, schemes: Sequence[Mapping[str, object]], work: Path, runs: int
) -> Iterator[list[str]]:
    source, folder, file = checkpoints.generate(name, work), work / "out", work / "jobs.toml"
    jobs = [{"source": str(source), "output": f"out/{n}", **own} for n, own in enumerate(schemes)]
    lines = (
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in job.items()) for job in jobs
    )
    file.write_text("".join(f"[[job]]\n{table}" for table in lines))
    batch = [sys.executable, "-m", "jaxconv", "batch", file]

    def in_turn(*commands: harness.Command) -> harness.Command:
        return ["sh", "-ec", "; ".join(shlex.join(map(str, command)) for command in commands)]

    apart = [
        harness.jaxconv(source, folder / str(n), *(f"--{k}={v}" for k, v in own.items()))
        for n, own in enumerate(schemes)
    ]
    commands = {
        "Separate conversions": in_turn(*apart),
        "`batch`": batch,
        "`batch --ray`": [*batch, "--ray", ADDRESS],
    }
    if len(schemes) == 1:
        del commands["Separate conversions"]
    job = f"{name}, {len(schemes)} schemes" if schemes[1:] else f"{name}, {schemes[0]}"
    programs = {how: partial(harness.measure, command, folder) for how, command in commands.items()}
    yield from compared(job, programs, "`batch`", runs)
    calls = {
        how: partial(time_call, file, folder, ray)
        for how, ray in (("Python", None), ("Python, `ray=`", ADDRESS))
    }
    with connected(ADDRESS):  # which keeps its workers from one call to the next
        yield from compared(job, calls, "Python", runs)


def time_call(file: Path, folder: Path, ray: str | None) -> harness.Timing:
    shutil.rmtree(folder)
    os.sync()
    started = time.perf_counter()
    if not (result := jaxconv.batch(file, ray=ray)).passed:
        raise SystemExit(str(result))
    return harness.Timing(time.perf_counter() - started, 0)


def compared(
    job: str, timers: Mapping[str, Callable[[], harness.Timing]], base: str, runs: int
) -> Iterator[list[str]]:
    harness.medians(timers, 1)  # compiles
    timings = harness.medians(timers, runs)
    for how, timing in timings.items():
        yield [job, how, f"{timing.seconds:.2f} s", f"{timing.seconds / timings[base].seconds:.2f}"]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--inside", action="store_true", help="a cluster is running already")
    options = parser.parse_args()
    if not options.inside:
        again = beside_a_cluster(sys.executable, "-m", "bench.batch", *sys.argv[1:], "--inside")
        sys.exit(subprocess.run(again).returncode)
    tune_environment()
    with harness.workspace(options.work) as work:
        cases = (
            ("SmolLM2-1.7B", SCHEMES),
            ("Qwen3-8B", SCHEMES[1:2]),
            ("Qwen3-8B", [{"to": "gguf"}]),
        )
        harness.print_table(
            ["Source", "How", "Time", "Against the local batch"],
            (row for case in cases for row in rows(*case, work, options.runs)),
        )


if __name__ == "__main__":
    main()
