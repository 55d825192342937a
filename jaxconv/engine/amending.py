"""Adding files to a folder that is in use. Each appears whole, and none before all are written."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxconv.engine.staging import locked, sync


@contextmanager
def amending(folder: Path) -> Iterator[Callable[[str, bytes], None]]:
    """Gives a function that writes a file. They are moved in in the order written."""
    names: list[str] = []
    with locked(folder / ".jaxconv-partial", folder) as workspace:

        def write(name: str, data: bytes) -> None:
            (workspace / name).write_bytes(data)
            names.append(name)

        try:
            _empty(workspace)
            yield write
            sync(*(workspace / name for name in names))
            for name in names:
                (workspace / name).replace(folder / name)
            sync(folder)
        finally:
            _empty(workspace)
            workspace.rmdir()


def _empty(workspace: Path) -> None:
    for name in os.listdir(workspace):
        (workspace / name).unlink()
