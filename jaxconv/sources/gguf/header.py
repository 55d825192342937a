"""GGUF headers. The format's own library maps the file, and takes seconds over a vocabulary."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from jaxconv.errors import JaxconvError
from jaxconv.files import MAX_NESTING, MAX_TEXT_BYTES, refuse_lfs_pointer
from jaxconv.sources.safetensors import check_tensor_count
from jaxconv.sources.tokenizer.malformed import MAX_TOKENS

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAX_AXES = 4
_MAX_VALUES = 4 * MAX_TOKENS  # tokens, their scores, their kinds and merges


@dataclass(frozen=True)
class Entry:
    name: str
    shape: tuple[int, ...]
    """Outermost axis first, which is the reverse of the file's order."""
    type: int
    offset: int
    """From the start of the data."""


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: Mapping[str, Any]
    entries: tuple[Entry, ...]
    data_start: int


def read_header(path: Path) -> Header:
    status = path.stat()
    return _read_header(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1)  # the tokenizer is asked for after the weights
def _read_header(path: Path, identity: tuple[int, ...]) -> Header:
    with path.open("rb") as file:
        start = file.read(64)
        refuse_lfs_pointer(path, start)
        if not start.startswith(MAGIC):
            raise JaxconvError(f"{path} is not a GGUF file")
        file.seek(len(MAGIC))
        return _Parser(path, file).header()


class _Parser:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._bytes_left = MAX_TEXT_BYTES
        self._values_left = _MAX_VALUES

    def header(self) -> Header:
        version, tensors, keys = self._numbers("IQQ")
        if version not in _VERSIONS:
            kind = "is big-endian" if version and version % 2**16 == 0 else f"has version {version}"
            raise JaxconvError(f"{self._path} {kind}; little-endian GGUF 2 or 3 is needed")
        check_tensor_count(self._path, tensors)
        metadata: dict[str, Any] = {}
        for _ in range(self._count(keys)):
            if (key := self._string()) in metadata:
                raise self._damaged(f"it has `{key}` twice")
            (metadata[key],) = self._values(self._numbers("I")[0], 1, 0)
        entries = tuple(self._entry() for _ in range(tensors))
        alignment = metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1:
            raise self._damaged("`general.alignment` is not a positive whole number")
        return Header(self._path, metadata, entries, -(-self._file.tell() // alignment) * alignment)

    def _entry(self) -> Entry:
        name, (axes,) = self._string(), self._numbers("I")
        if not 1 <= axes <= _MAX_AXES:
            raise self._damaged(f"tensor {name} has {axes} axes")
        return Entry(name, self._numbers(f"{axes}Q")[::-1], *self._numbers("IQ"))

    def _values(self, kind: int, count: int, depth: int) -> tuple[Any, ...]:
        if kind in _NUMBERS:
            return self._numbers(f"{count}{_NUMBERS[kind]}")
        if kind == _STRING:
            return tuple([self._string() for _ in range(count)])
        if kind != _ARRAY or depth == MAX_NESTING:
            raise self._damaged("a value has no known type, or is nested too deeply")
        layouts = (self._numbers("IQ") for _ in range(count))
        return tuple(self._values(kind, self._count(size), depth + 1) for kind, size in layouts)

    def _string(self) -> str:
        # Bytes that are not UTF-8 are refused only where they are used.
        data = self._bytes(int.from_bytes(self._bytes(8), "little"))
        return data.decode("utf-8", "surrogateescape")

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._bytes(struct.calcsize(f"<{layout}")))

    def _count(self, count: int) -> int:
        self._values_left -= count
        if self._values_left < 0:
            raise JaxconvError(
                f"{self._path} has a header over the limit of {_MAX_VALUES:,} values"
            )
        return count

    def _bytes(self, size: int) -> bytes:
        self._bytes_left -= size
        if self._bytes_left < 0:
            limit = MAX_TEXT_BYTES >> 20
            raise JaxconvError(f"{self._path} has a header over the limit of {limit} MiB")
        data = self._file.read(size)
        if len(data) < size:
            raise JaxconvError(f"{self._path} is cut off inside its header")
        return data

    def _damaged(self, problem: str) -> JaxconvError:
        return JaxconvError(f"{self._path} has a damaged header: {problem}")
