"""The commands, and how their failures reach the user."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from jaxconv.cli.batch import batch
from jaxconv.cli.chat import chat
from jaxconv.cli.compare import compare
from jaxconv.cli.convert import convert
from jaxconv.cli.display import printable
from jaxconv.cli.inspect import inspect
from jaxconv.cli.llmexport import llmexport
from jaxconv.cli.verify import verify
from jaxconv.errors import JaxconvError
from jaxconv.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (convert, batch, inspect, verify, compare, chat, llmexport):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Stream, quantize and convert language models with JAX."""


def run(arguments: list[str]) -> int:
    status = 0
    try:
        app(arguments, prog_name="jaxconv")
    except SystemExit as stop:
        status = int(stop.code or 0)
    except JaxconvError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        status = 1
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    return status
