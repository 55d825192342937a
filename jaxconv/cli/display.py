"""Printing results. Names from a model's files are shown as text, never as markup or escapes."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import Any

from jaxconv.reports import TensorInfo, size_text


def printable(text: str, keep: str = "") -> str:
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def print_json(report: Any) -> None:
    print(json.dumps(asdict(report), default=str))


def print_tensors(tensors: Sequence[TensorInfo], *, places: bool) -> None:
    rows = [("tensor", "shape", "scheme", "size", "place" * places)]
    for tensor in tensors:
        shape = " x ".join(map(str, tensor.shape))
        place = f"{tensor.file} @ {tensor.offset}" * places
        rows.append((tensor.name, shape, tensor.scheme, size_text(tensor.size), place))
    print_table(rows, "<><><")


def print_table(table: Sequence[Sequence[str]], sides: str) -> None:
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{c:{side}{w}}" for c, side, w in zip(row, sides, widths, strict=True))
        print("  ".join(cells).rstrip())


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    """A callback that draws on stderr, if that is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    tasks = cache(bar.add_task)

    def advance(label: str, done: int, total: int) -> None:
        bar.start()  # not before now: a download draws bars of its own
        bar.update(tasks(label), completed=done, total=total)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
