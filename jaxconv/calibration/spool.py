"""Files that hold a calibration's finished work, so that a run which is killed can go on."""

import hashlib
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from jaxconv.engine.staging import locked, sync
from jaxconv.errors import JaxconvError
from jaxconv.model.tensor import Tensor
from jaxconv.sources.safetensors import read_safetensors

_OURS = re.compile(r"[0-9a-f]{16}-[\w.-]+\.(safetensors|partial)")


@dataclass(frozen=True)
class Spool:
    """Names begin with a digest of all that their contents depend on."""

    folder: Path
    key: str = "0" * 16

    def given(self, *facts: object) -> "Spool":
        digest = hashlib.sha256(repr((self.key, *facts)).encode()).hexdigest()
        return replace(self, key=digest[:16])

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def save(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        from safetensors import SafetensorError
        from safetensors.numpy import save_file

        partial = self._path(name).with_suffix(".partial")
        try:
            save_file(dict(arrays), partial)
        except SafetensorError as error:
            raise JaxconvError(f"{partial} cannot be written: {error}") from None
        sync(partial)
        partial.replace(self._path(name))

    def tensors(self, name: str) -> dict[str, Tensor]:
        return read_safetensors(self._path(name))

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        tensors = self.tensors(name).items()
        return {key: t.read(0, t.rows)[0].reshape(t.shape) for key, t in tensors}

    def _path(self, name: str) -> Path:
        return self.folder / f"{self.key}-{name}.safetensors"


@contextmanager
def spool_beside(output: Path) -> Iterator[Spool]:
    """It is emptied if the block succeeds, and otherwise kept for the next run."""
    folder = _folder(output)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder, output):
        try:
            yield Spool(folder)
            prune(folder, ())
        finally:
            with suppress(OSError):  # it is not empty
                folder.rmdir()


@contextmanager
def temporary_spool() -> Iterator[Spool]:
    with tempfile.TemporaryDirectory() as folder:
        yield Spool(Path(folder))


def clear_leftover(output: Path) -> None:
    if _folder(output).exists():
        with suppress(JaxconvError), spool_beside(output):  # unless it is in use
            pass


def prune(folder: Path, keys: Collection[str]) -> None:
    """Delete the files of other runs."""
    for path in folder.iterdir():
        if _OURS.fullmatch(path.name) and path.name[:16] not in keys:
            path.unlink()


def _folder(output: Path) -> Path:
    place = output.resolve()
    return place.with_name(f".{place.name}.jaxconv-calibration")
