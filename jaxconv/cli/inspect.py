"""`jaxconv inspect`."""

import click

import jaxconv
from jaxconv.cli import display, options
from jaxconv.reports import size_text


@click.command()
@click.argument("path")
@options.as_json
def inspect(path: str, as_json: bool) -> None:
    """List tensors, schemes and sizes. PATH is a source, a safetensors file or an output."""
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
