"""The files that tiles are written into, at known offsets and from any thread."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from jaxconv.model.tensor import Bytes

_SCRATCH_BYTES, _REPEATS = 2**18, 128


@dataclass(frozen=True)
class OutputFiles:
    descriptors: Mapping[str, int]
    """By path."""

    def write(self, name: str, offset: int, data: Bytes | bytes) -> None:
        rest = memoryview(data if isinstance(data, bytes) else data.data)
        while rest:
            count = os.pwrite(self.descriptors[name], rest, offset)
            rest, offset = rest[count:], offset + count

    def warm(self, keep_going: Callable[[], bool]) -> None:
        """Read the still empty files into the page cache: most of the cost of a first write."""
        scratch = [bytearray(_SCRATCH_BYTES)] * _REPEATS
        for descriptor in self.descriptors.values():
            offset = 0
            while keep_going() and (count := os.preadv(descriptor, scratch, offset)):
                offset += count


@contextmanager
def create_files(sizes: Mapping[str, int]) -> Iterator[OutputFiles]:
    with ExitStack() as stack:
        files = {name: stack.enter_context(Path(name).open("w+b", 0)) for name in sizes}
        for name, size in sizes.items():
            files[name].truncate(size)
        yield OutputFiles({name: file.fileno() for name, file in files.items()})


@contextmanager
def discarding(names: Iterable[str]) -> Iterator[OutputFiles]:
    with Path(os.devnull).open("r+b", 0) as nowhere:
        yield OutputFiles(dict.fromkeys(names, nowhere.fileno()))
