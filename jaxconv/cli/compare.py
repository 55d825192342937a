"""`jaxconv compare`."""

import sys
from typing import Any

import click

import jaxconv
from jaxconv.cli import display, options
from jaxconv.comparison import table


@click.command()
@click.argument("source")
@click.option(
    "--scheme",
    "schemes",
    metavar="SPEC",
    multiple=True,
    help="Such as 4,gptq or bits=3,block=32. Repeatable.",
)
@options.text
@options.calib
@click.option("--report", type=options.FILE, help="An HTML file to write.")
@options.only_device
@options.switch("--force", "Replace an earlier report.")
@options.as_json
def compare(as_json: bool, **given: Any) -> None:
    """Measure the size and loss of schemes. It writes no model."""
    with display.progress_bar(quiet=False) as progress:
        result = jaxconv.compare(**given, progress=progress)
    if as_json:
        display.print_json(result)
        return
    for each in result.schemes:
        for note in each.notes:
            print("note:", display.printable(f"{each.scheme}: {note}"), file=sys.stderr)
    rows = [(*table.cells(each), "*" * each.frontier) for each in result.schemes]
    display.print_table([(*table.HEADER, ""), *rows], "<>>>>>>>><")
    print(table.footnote(result))
