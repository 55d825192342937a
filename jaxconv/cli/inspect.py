"""`jaxconv inspect`."""

from typing import Annotated

import typer

import jaxconv
from jaxconv.cli import display
from jaxconv.reports import size_text


def inspect(
    path: Annotated[str, typer.Argument(help="A source, a safetensors file or an output.")],
    as_json: display.JsonFlag = False,
) -> None:
    """List a model's tensors, schemes and sizes."""
    result = jaxconv.inspect(path)
    if as_json:
        display.print_json(result)
        return
    display.print_tensors(result.tensors, places=False)
    print(
        f"{result.format}: {len(result.tensors)} tensors, {size_text(result.size)}, "
        f"{result.bits_per_weight:.2f} bits per weight"
    )
    if manifest := result.manifest:
        origin = f"Made by jaxconv {manifest.get('tool_version')} from {manifest['source']}"
        print(display.printable(origin))
