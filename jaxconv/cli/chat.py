"""`jaxconv chat`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

import jaxconv
from jaxconv.cli import options
from jaxconv.cli.display import printable
from jaxconv.reports import MAX_REPLY_TOKENS

# Spacing and joiners belong in a reply; terminal escapes do not.
_KEPT = "\n\t\u00a0\u3000\u200c\u200d"


@click.command()
@click.argument("output", type=options.FILE)
@click.option("--prompt", help="Answer this and exit.")
@click.option("--image", type=options.FILE, multiple=True, help="For the first turn. Repeatable.")
@click.option("--audio", type=options.FILE, multiple=True, help="The same for a WAV file.")
@click.option(
    "--max-tokens", type=click.IntRange(1), default=MAX_REPLY_TOKENS, help="The longest reply."
)
@options.switch("--greedy", "Take the likeliest tokens.")
@click.option("--lora", metavar="NAME", help="A split adapter.")
def chat(
    output: Path,
    prompt: str | None,
    image: Sequence[Path],
    audio: Sequence[Path],
    max_tokens: int,
    greedy: bool,
    lora: str | None,
) -> None:
    """Talk to a converted model in its real runtime. Each line of input is a turn."""
    conversation = jaxconv.Conversation(output, greedy=greedy, lora=lora)
    for turn in _typed_turns() if prompt is None else [prompt]:
        print_reply(conversation, turn, max_tokens, image, audio)
        image = audio = ()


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
