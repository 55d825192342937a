"""`jaxconv compare`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxconv
from jaxconv.cli import display
from jaxconv.comparison import table


def compare(
    source: Annotated[str, typer.Argument(help="A folder, a GGUF file or a hub id.")],
    scheme: Annotated[
        list[str] | None,
        typer.Option(help="Such as 4,gptq or bits=3,block=32. Repeatable.", metavar="SPEC"),
    ] = None,
    text: Annotated[Path | None, typer.Option(help="A text to measure on.")] = None,
    calib: Annotated[Path | None, typer.Option(help="Text or JSON Lines to calibrate on.")] = None,
    report: Annotated[Path | None, typer.Option(help="An HTML file to write.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, gpu or tpu.")] = "auto",
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier report.")] = False,
    as_json: display.JsonFlag = False,
) -> None:
    """Measure the size and the loss of several schemes, writing no model."""
    with display.progress_bar(quiet=False) as progress:
        result = jaxconv.compare(
            source,
            scheme,
            text=text,
            calib=calib,
            report=report,
            device=device,
            force=force,
            progress=progress,
        )
    if as_json:
        display.print_json(result)
        return
    rows = [(*table.cells(each), "*" * each.frontier) for each in result.schemes]
    display.print_table([(*table.HEADER, ""), *rows], "<>>>>>>>><")
    print(table.footnote(result))
