"""Every source, target, method and command, beside its peer and plain reading and writing."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from bench import checkpoints, harness, lora, quantized_checkpoints

MODELS = ("SmolLM2-135M", "Qwen2.5-0.5B", "Qwen3-30B-A3B, 2 layers")
GROUPS = ("targets", "sources", "commands", "calibration")
_API = "import sys, jaxconv; getattr(jaxconv, sys.argv[1])(*eval(sys.argv[2]), **eval(sys.argv[3]))"


@dataclass(frozen=True)
class Job:
    label: str
    source: Path
    options: dict[str, Any] = field(default_factory=dict)
    command: str = "convert"
    peer: tuple[harness.Command, ...] = ()
    """Its steps."""

    def both_ways(self, output: Path) -> dict[str, harness.Command]:
        converts = self.command == "convert"
        options = {key: v if isinstance(v, int) else str(v) for key, v in self.options.items()}
        words = [
            f"--{key.replace('_', '-')}" + (value is not True) * f"={value}"
            for key, value in options.items()
        ]
        places = [str(self.source), *[str(output)] * converts]
        if "scheme" in options:
            options["schemes"] = options.pop("scheme")
        program = [sys.executable, "-m", "jaxconv", self.command, self.source]
        return {
            "command line": [*program, *["-o", output] * converts, *words],
            "Python": [sys.executable, "-c", _API, self.command, repr(places), repr(options)],
        }


@dataclass(frozen=True)
class Suite:
    name: str
    source: Path
    work: Path
    llmexport: Path
    converter: Path

    def mnn(self, *flags: str | Path) -> tuple[harness.Command, ...]:
        return (harness.llmexport(self.llmexport, self.source, self.work / "out", *flags),)

    def gguf(self, kind: str) -> tuple[harness.Command, ...]:
        floats = self.work / "floats.gguf"
        first = [sys.executable, self.converter.resolve(), self.source, "--outfile", floats]
        return [*first, "--outtype", "bf16"], ["llama-quantize", floats, self.work / "out", kind]

    def targets(self) -> Iterator[Job]:
        source, dense = self.source, "A3B" not in self.name
        yield Job("MNN", source, peer=self.mnn())
        yield Job("MNN, hqq", source, {"method": "hqq"}, peer=self.mnn("--hqq") * dense)
        for kind in ("q4_k_m", "q8_0"):
            yield Job(f"GGUF {kind}", source, {"to": "gguf", "type": kind}, peer=self.gguf(kind))
        builder = harness.model_builder(source, self.work / "out")
        yield Job("ONNX", source, {"to": "onnx"}, peer=(builder,) * dense)
        if dense:
            yield Job("TensorRT-LLM", source, {"to": "trtllm", "bits": 8, "sm": 80})
        if self.name == MODELS[0]:
            yield Job("ggmf, of Pythia-70M", harness.hub("EleutherAI/pythia-70m"), {"to": "ggmf"})

    def sources(self) -> Iterator[Job]:
        yield Job("From MNN, 8 bits to 4", self._converted(8), {"bits": 4})
        kind = "Q8_0" if self.name == MODELS[0] else "gptq-4"
        yield Job(f"From {kind}", quantized_checkpoints.generate(self.source, self.work, kind))
        adapter = self.work / "adapter"
        harness.apart(lora.write_adapter, self.source, adapter)
        yield Job("LoRA, merged", self.source, {"lora": adapter})
        yield Job("LoRA, split", self.source, {"lora": adapter, "lora_split": True})

    def commands(self) -> Iterator[Job]:
        output, jobs = self._converted(4), self.work / "jobs.toml"
        table = '[[job]]\nsource = "{}"\noutput = "out/{bits}"\nbits = {bits}\n'
        jobs.write_text("".join(table.format(self.source, bits=bits) for bits in (4, 8)))
        yield Job("`batch`, 4 and 8 bits", jobs, command="batch")
        yield Job("`inspect`", output, command="inspect")
        yield Job("`chat`, 32 tokens", output, {"prompt": "Hello", "max_tokens": 32}, "chat")
        yield Job("`verify`", output, command="verify")

    def calibration(self) -> Iterator[Job]:
        yield Job("`compare`, 4 bits", self.source, {"scheme": "4"}, "compare")
        for method in ("search", "awq", "gptq"):
            yield Job(f"MNN, {method}", self.source, {"method": method})

    def _converted(self, bits: int) -> Path:
        output = self.work / f"bits-{bits}"
        harness.measure(harness.jaxconv(self.source, output, "--bits", bits), output)
        return output

    def row(self, job: Job, runs: int, warm: bool) -> list[str]:
        output, writes = self.work / "out", job.command in ("convert", "batch")
        timed = partial(harness.measure, output=output, writes=writes)
        commands, floor, peer = job.both_ways(output), "", ""
        if warm:
            timed(commands["command line"])
        timings = harness.medians({key: partial(timed, c) for key, c in commands.items()}, runs)
        own = timings["command line"]
        if writes:
            source = self.source if job.command == "batch" else job.source
            floor = f"{harness.reading_and_writing(source, output).seconds:.2f} s"
        if job.peer:
            seconds = sum(timed(step, writes=step is job.peer[-1]).seconds for step in job.peer)
            peer = f"{seconds:.1f} s, {seconds / own.seconds:.1f}x"
        times = (f"{timing.seconds:.2f} s" for timing in timings.values())
        return [self.name, job.label, *times, floor, peer, f"{own.peak_mib:.0f} MiB"]


def write_tokenizer(vocabulary: Path, folder: Path) -> None:
    from jaxconv.sources.gguf import read_gguf_tokenizer
    from jaxconv.sources.tokenizer.encoding import as_json

    (folder / "tokenizer.json").write_text(as_json(read_gguf_tokenizer(vocabulary, None)))


def source_for(name: str, work: Path, converter: Path) -> Path:
    """Random weights get Qwen's real vocabulary, which comes with llama.cpp's source."""
    if name == MODELS[0]:
        return harness.smollm2("135M")
    folder = checkpoints.generate(name, work)
    harness.apart(write_tokenizer, converter.parent / "models/ggml-vocab-qwen2.gguf", folder)
    return folder


def main() -> None:
    parser = harness.parser(__doc__, peer=True)
    parser.add_argument("--converter", type=Path, required=True, help="convert_hf_to_gguf.py")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    options = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for name in options.models:
            with harness.workspace(options.work) as work:
                peers = options.llmexport, options.converter
                suite = Suite(name, source_for(name, work, options.converter), work, *peers)
                for group in options.only:
                    quick = group != "calibration"
                    for job in getattr(suite, group)():
                        yield suite.row(job, options.runs if quick else 1, quick)

    header = [
        "Model",
        "Job",
        "Command line",
        "Python",
        "Reading and writing",
        "Peer",
        "Peak memory",
    ]
    harness.print_table(header, rows())


if __name__ == "__main__":
    main()
