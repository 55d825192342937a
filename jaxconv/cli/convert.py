"""`jaxconv convert`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxconv
from jaxconv.cli import display
from jaxconv.reports import Conversion, size_text


def _scheme(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Scheme", show_default=False)


def _media(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Images and sound", show_default=False)


def _lora(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="LoRA")


def convert(
    source: Annotated[str, typer.Argument(help="A model or MNN folder, a GGUF file or a hub id.")],
    output: Annotated[
        str, typer.Option("--output", "-o", help="A folder, or for gguf and ggmf a file.")
    ],
    to: Annotated[str, typer.Option(help="mnn, gguf, ggmf, onnx or trtllm.")] = "mnn",
    bits: Annotated[int | None, _scheme("1 to 8, or 16 or 32 for floats. Default 4.")] = None,
    block: Annotated[
        int | None, _scheme("Weights that share a scale; 0 is a row. Default 64.")
    ] = None,
    sym: Annotated[bool | None, _scheme("Store scales without offsets.", "--sym/--no-sym")] = None,
    scale_bits: Annotated[int | None, _scheme("16 or 32. Default 16, where it fits.")] = None,
    head_bits: Annotated[int | None, _scheme("--bits for the output layer.")] = None,
    head_block: Annotated[int | None, _scheme("--block for the output layer.")] = None,
    embed_bits: Annotated[int | None, _scheme("4, 8 or 16, for an embedding file.")] = None,
    separate_embed: Annotated[
        bool | None,
        _scheme("Give a tied embedding its own file.", "--separate-embed/--no-separate-embed"),
    ] = None,
    recipe: Annotated[Path | None, _scheme("TOML: these options and per-tensor rules.")] = None,
    method: Annotated[str | None, _scheme("rtn, hqq, search, awq or gptq. Default rtn.")] = None,
    calib: Annotated[
        Path | None, _scheme("Text to calibrate on. Default: the model's samples.")
    ] = None,
    target_bpw: Annotated[float | None, _scheme("Choose widths to meet this size.")] = None,
    runtime: Annotated[
        str | None, typer.Option(help="The oldest MNN to load it: 3.6 or 3.4.")
    ] = None,
    type: Annotated[str | None, _scheme("For gguf, such as q8_0. Default q4_k_m.")] = None,
    sm: Annotated[int | None, _scheme("For trtllm: the GPU's generation. Default 80.")] = None,
    tp: Annotated[int | None, _scheme("For trtllm: GPUs to split over. Default 1.")] = None,
    visual_bits: Annotated[int | None, _media("--bits for encoders. Default 8.")] = None,
    visual_block: Annotated[int | None, _media("--block for encoders. Default 64.")] = None,
    visual_sym: Annotated[
        bool | None, _media("--sym for encoders.", "--visual-sym/--no-visual-sym")
    ] = None,
    text_only: Annotated[
        bool | None, _media("Convert the language model alone.", "--text-only/--no-text-only")
    ] = None,
    tokenizer: Annotated[str | None, typer.Option(help="Take it from this folder or id.")] = None,
    lora: Annotated[
        list[str] | None, _lora("A PEFT adapter to merge. Repeatable.", metavar="[NAME=]DIR")
    ] = None,
    lora_split: Annotated[
        bool, _lora("Write each as a graph that shares the base's weights.", "--lora-split")
    ] = False,
    lora_scale: Annotated[float | None, _lora("Multiply the adapters' own scale.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, gpu or tpu.")] = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan only.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier output.")] = False,
    as_json: display.JsonFlag = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print errors only.")] = False,
) -> None:
    """Convert a model."""
    options = dict(locals())
    del options["as_json"], options["quiet"]
    with display.progress_bar(quiet) as progress:
        result = jaxconv.convert(**options, progress=progress)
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
