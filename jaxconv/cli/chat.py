"""`jaxconv chat`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

import jaxconv
from jaxconv.cli.display import printable
from jaxconv.reports import MAX_REPLY_TOKENS

# Spacing and joiners belong in a reply; terminal escapes do not.
_KEPT = "\n\t\u00a0\u3000\u200c\u200d"


def chat(
    output: Annotated[Path, typer.Argument(help="A converted model.")],
    prompt: Annotated[str | None, typer.Option(help="Answer this and exit.")] = None,
    image: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="For the first turn. Repeatable.")
    ] = None,
    audio: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The same for a WAV file.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest reply.")] = MAX_REPLY_TOKENS,
    greedy: Annotated[bool, typer.Option("--greedy", help="Take the likeliest tokens.")] = False,
    lora: Annotated[str | None, typer.Option(metavar="NAME", help="A split adapter.")] = None,
) -> None:
    """Talk to a converted model in its real runtime. Each line of input is a turn."""
    conversation = jaxconv.Conversation(output, greedy=greedy, lora=lora)
    for turn in _typed_turns() if prompt is None else [prompt]:
        print_reply(conversation, turn, max_tokens, image or (), audio or ())
        image = audio = None


def print_reply(
    conversation: "jaxconv.Conversation",
    prompt: str,
    max_tokens: int = MAX_REPLY_TOKENS,
    images: Sequence[Path] = (),
    sounds: Sequence[Path] = (),
) -> None:
    for piece in conversation.stream(prompt, image=images, audio=sounds, max_tokens=max_tokens):
        print(printable(piece, _KEPT), end="", flush=True)
    print()


def _typed_turns() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line
