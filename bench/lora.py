"""Merging and splitting a rank-16 adapter on every layer, beside MNN's exporter."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import harness

RANK = 16


def write_adapter(source: Path, folder: Path) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    from jaxconv.sources.folder import read_tensors

    random, factors = np.random.default_rng(0), {}
    for name, tensor in read_tensors(source).items():
        if name.endswith("_proj.weight"):
            key = f"base_model.model.{name.removesuffix('.weight')}"
            for factor, shape in (("A", (RANK, tensor.columns)), ("B", (tensor.rows, RANK))):
                values = random.normal(0, 0.01, shape).astype(np.float32)
                factors[f"{key}.lora_{factor}.weight"] = values
    targets = sorted({key.split(".")[-3] for key in factors})
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "target_modules": targets}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_file(factors, folder / "adapter_model.safetensors")


def rows(size: str, script: Path, work: Path, runs: int) -> Iterator[list[str]]:
    source, adapter, output = harness.smollm2(size), work / f"adapter-{size}", work / "out"
    harness.apart(write_adapter, source, adapter)

    plain, peer = "`jaxconv convert`", "llmexport `--lora_path`"
    ours = {
        plain: harness.jaxconv(source, output),
        "with `--lora`": harness.jaxconv(source, output, "--lora", adapter),
        "with `--lora-split`": harness.jaxconv(source, output, "--lora", adapter, "--lora-split"),
    }
    for command in ours.values():  # fills the page cache and the compilation cache
        harness.measure(command, output)
    commands = ours | {peer: harness.llmexport(script, source, output, "--lora_path", adapter)}
    timings = harness.medians(
        {name: partial(harness.measure, command, output) for name, command in commands.items()},
        runs,
    )
    for name, timing in timings.items():
        yield [
            size,
            name,
            f"{timing.seconds:.2f} s",
            f"{timing.seconds / timings[plain].seconds:.2f}x",
            f"{timings[peer].seconds / timing.seconds:.1f}x",
            f"{timing.peak_mib:.0f} MiB",
        ]


def main() -> None:
    parser = harness.parser(__doc__, peer=True)
    parser.add_argument("--sizes", nargs="+", default=["1.7B"])
    options = parser.parse_args()
    with harness.workspace(options.work) as work:
        harness.print_table(
            ["SmolLM2", "Converter", "Time", "Of the plain time", "Speed", "Peak memory"],
            (
                row
                for size in options.sizes
                for row in rows(size, options.llmexport, work, options.runs)
            ),
        )


if __name__ == "__main__":
    main()
