"""SmolVLM-256M beside MNN's exporter: conversion, and the speed and error of the encoder."""

import json
import subprocess
import sys
import time
from pathlib import Path

from bench import harness

_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_DYNAMIC_QUANT_OPTIONS = 5  # the hint that a config's `dynamic_option` sets
_NORMAL_MEMORY, _LOW_MEMORY = 0, 2
_API = "import sys, jaxconv; jaxconv.convert(*sys.argv[1:])"


def measure_encoder(source: Path, folder: Path) -> list[str]:
    """In a process of its own. The picture is matplotlib's sample photograph."""
    import numpy as np
    import torch
    import transformers
    from matplotlib.cbook import get_sample_data
    from MNN import expr, nn
    from PIL import Image

    photo = Image.open(get_sample_data("grace_hopper.jpg")).resize((512, 512))
    pixels = np.ascontiguousarray(
        np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1
    )
    model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
    with torch.no_grad():
        expected = model.get_image_features(torch.tensor(pixels)[None]).pooler_output[0].numpy()
    results, rounding = (
        [],
        json.loads((folder / "config.json").read_text()).get("dynamic_option", 0),
    )
    for memory in (_LOW_MEMORY, _NORMAL_MEMORY):
        manager = nn.create_runtime_manager(({"memory": memory, "numThread": 2},))
        manager.set_hint(_DYNAMIC_QUANT_OPTIONS, rounding)
        settings = {"runtime_manager": manager, "rearrange": True}
        graph = nn.load_module_from_file(str(folder / "visual.mnn"), [], [], **settings)
        seconds = []
        for _ in range(4):
            started = time.perf_counter()
            rows = graph.forward([expr.const(pixels, pixels.shape, expr.NCHW)])[0]
            actual = np.array(rows.read()).reshape(expected.shape)
            seconds.append(time.perf_counter() - started)
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        results.append(f"{min(seconds):.2f} s, {error:.3f}")
    return results


def main() -> None:
    parser = harness.parser(__doc__, peer=True)
    parser.add_argument("--old", type=Path, required=True, help="a folder with transformers 4")
    parser.add_argument("--encoder", type=Path, help="only measure this folder's")
    options = parser.parse_args()
    source = harness.hub(_MODEL)
    if options.encoder:
        print(json.dumps(measure_encoder(source, options.encoder)), file=sys.stderr)
        return
    with harness.workspace(options.work) as work:
        theirs, ours, old = work / "theirs", work / "ours", f"PYTHONPATH={options.old.resolve()}"
        uncached = ["env", "JAX_ENABLE_COMPILATION_CACHE=0", sys.executable, "-c", _API]
        jobs = {
            "llmexport": (
                ["env", old, *harness.llmexport(options.llmexport, source, theirs)],
                theirs,
            ),
            "`jaxconv.convert`, no compilation cache": ([*uncached, source, ours], ours),
            "`jaxconv convert`": (harness.jaxconv(source, ours), ours),
        }
        harness.measure(*jobs["`jaxconv convert`"])
        timers = {name: lambda job=job: harness.measure(*job) for name, job in jobs.items()}
        timings, rows = harness.medians(timers, options.runs), []
        for name, timing in timings.items():
            again = [sys.executable, "-m", "bench.media", *sys.argv[1:], "--encoder", jobs[name][1]]
            printed = subprocess.run(again, capture_output=True, text=True, check=True).stderr
            ratio = timings["llmexport"].seconds / timing.seconds
            own = [f"{timing.seconds:.2f} s", f"{ratio:.1f}x", f"{timing.peak_mib:.0f} MiB"]
            rows.append([name, *own, *json.loads(printed.splitlines()[-1])])
        header = [
            "Converter",
            "Time",
            "Speed",
            "Peak memory",
            "Encoder, `low`",
            "Encoder, `normal`",
        ]
        harness.print_table(header, rows)


if __name__ == "__main__":
    main()
