"""The commands, and how their failures reach the user."""

import sys
from contextlib import suppress

import click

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

_INTERRUPTED = 130


@click.group(
    commands=[convert, batch, inspect, verify, compare, chat, llmexport],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(version)s")
def app() -> None:
    """Stream, quantize and convert language models with JAX."""


def run(arguments: list[str]) -> int:
    status = 0
    try:
        app.main(arguments, prog_name="jaxconv", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = _INTERRUPTED
    except SystemExit as stop:
        status = int(stop.code or 0)
    except JaxconvError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        status = 1
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    return status
