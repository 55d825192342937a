"""What several commands take. Options go on to the Python function under the same names."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from jaxconv.environment import leave_accelerators

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(readable=False, path_type=Path)
"""Whether it can be read is for the function to say."""


def switch(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, is_flag=True, help=help)


def choice(name: str, help: str) -> Callable[[Command], Command]:
    """A switch that a recipe may set too, and so has a negative form."""
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


def _keep_to(context: click.Context, option: click.Parameter, device: str) -> str:
    if device == "cpu":
        leave_accelerators()
    return device


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_device = partial(click.option, "--device", default="auto", help="auto (default), cpu, gpu or tpu.")
default_device = _device()  # for jobs that may each name another
only_device = _device(callback=_keep_to)
quiet = switch("--quiet", "Print errors only.")
text = click.option("--text", type=FILE, help="A file of text to measure on.")
calib = click.option(
    "--calib", type=FILE, help="Text to calibrate on. Default: the model's samples."
)
