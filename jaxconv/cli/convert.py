"""`jaxconv convert`."""

import sys
from typing import Any

import click

import jaxconv
from jaxconv.cli import display, options
from jaxconv.reports import Conversion, size_text


@click.command()
@click.argument("source")
@click.option(
    "-o", "--output", metavar="PATH", required=True, help="A folder, or for gguf and ggmf a file."
)
@click.option("--to", default="mnn", help="mnn (default), gguf, ggmf, onnx or trtllm.")
@click.option("--bits", type=int, help="1 to 8, or 16 or 32 for floats. Default 4.")
@click.option("--block", type=int, help="Weights that share a scale; 0 is a row. Default 64.")
@options.choice("sym", "Store scales without offsets.")
@click.option("--scale-bits", type=int, help="16 or 32. Default 16, where it fits.")
@click.option("--head-bits", type=int, help="--bits for the output layer.")
@click.option("--head-block", type=int, help="--block for the output layer.")
@click.option("--embed-bits", type=int, help="4, 8 or 16, for an embedding file.")
@options.choice("separate-embed", "Give a tied embedding its own file.")
@click.option("--recipe", type=options.FILE, help="TOML: these options and per-tensor rules.")
@click.option("--method", help="rtn (default), hqq, search, awq or gptq.")
@options.calib
@click.option("--target-bpw", type=float, help="Choose widths to meet these bits per weight.")
@click.option("--runtime", help="The oldest MNN to load it: 3.6 (default) or 3.4.")
@click.option("--type", help="For gguf, such as q8_0. Default q4_k_m.")
@click.option("--sm", type=int, help="For trtllm: the GPU's generation, such as 90.")
@click.option("--tp", type=int, help="For trtllm: GPUs to split over. Default 1.")
@click.option("--visual-bits", type=int, help="--bits for image and sound encoders. Default 8.")
@click.option("--visual-block", type=int, help="--block for encoders. Default 64.")
@options.choice("visual-sym", "--sym for encoders.")
@options.choice("text-only", "Convert the language model alone.")
@click.option("--tokenizer", help="Take it from this folder or hub id.")
@click.option("--lora", metavar="[NAME=]DIR", multiple=True, help="A PEFT adapter. Repeatable.")
@options.switch("--lora-split", "Write each adapter as a graph, instead of merging it.")
@click.option("--lora-scale", type=float, help="Multiply the adapters' own scale.")
@options.only_device
@options.switch("--dry-run", "Print the plan only.")
@options.switch("--force", "Replace an earlier output.")
@options.as_json
@options.quiet
def convert(as_json: bool, quiet: bool, **given: Any) -> None:
    """Convert a model. SOURCE is a model's folder, a hub id, a GGUF file or an MNN folder."""
    with display.progress_bar(quiet) as progress:
        result = jaxconv.convert(**given, progress=progress)
    if as_json:
        display.print_json(result)
    elif not quiet:
        print_conversion(result)


def print_conversion(result: Conversion) -> None:
    if result.dry_run:
        display.print_tensors(result.tensors, places=True)
    for note in result.notes:
        print(f"note: {display.printable(note)}", file=sys.stderr)
    size = f"{size_text(result.size)}, {result.bits_per_weight:.2f} bits per weight"
    if result.dry_run:
        print(f"Would write weights of {size}, to {display.printable(str(result.output))}")
    else:
        print(f"Wrote {size}, in {result.seconds:.1f} s")
        print(f"Load {display.printable(str(result.load))}")
