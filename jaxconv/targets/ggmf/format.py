"""ggmf, version 1. Numbers have 32 bits, and nothing is padded."""

import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jaxconv.errors import JaxconvError
from jaxconv.reports import TensorInfo
from jaxconv.sources.safetensors import MAX_TENSORS
from jaxconv.sources.tokenizer.malformed import MAX_TOKENS

MAGIC = b"fmgg"
TYPES = ("float32", "float16")
_VERSION, _MAX_NAME = 1, 1024


class Sizes(NamedTuple):
    vocabulary: int
    context: int
    hidden: int
    heads: int
    layers: int
    turned_channels: int
    parallel: int
    type: int


def file_header(sizes: Sizes, tokens: Sequence[bytes]) -> bytes:
    spelled = (_numbers(len(token)) + token for token in tokens)
    return b"".join([MAGIC, _numbers(_VERSION, *sizes), *spelled])


def tensor_header(name: str, shape: Sequence[int], dtype: str) -> bytes:
    return _numbers(len(shape), len(name), TYPES.index(dtype), *shape[::-1]) + name.encode()


def list_tensors(path: Path) -> list[TensorInfo]:
    with path.open("rb") as file:
        try:
            return list(_walk(path, file))
        except struct.error:
            raise JaxconvError(f"{path} is cut off") from None


def _walk(path: Path, file: BinaryIO) -> Iterator[TensorInfo]:
    def read(count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", file.read(4 * count))

    end, (_, version, vocabulary, *_) = path.stat().st_size, read(2 + len(Sizes._fields))
    if version != _VERSION or vocabulary > MAX_TOKENS:
        raise JaxconvError(
            f"{path} is not a ggmf file of version 1, with up to {MAX_TOKENS:,} tokens"
        )
    for _ in range(vocabulary):
        file.seek(read(1)[0], 1)
    for _ in range(MAX_TENSORS):
        if file.tell() == end:
            return
        axes, length, kind = read(3)
        if axes not in (1, 2) or kind >= len(TYPES) or length > _MAX_NAME:
            raise JaxconvError(f"{path} is damaged, or is not a GPT-NeoX model in floats")
        shape, name = read(axes)[::-1], file.read(length).decode(errors="replace")
        size = math.prod(shape) * (2 if kind else 4)
        if file.tell() + size > end:
            raise JaxconvError(f"{path} is cut off: it ends before tensor {name} does")
        yield TensorInfo(name, shape, TYPES[kind], size, path.name, file.tell())
        file.seek(size, 1)
    raise JaxconvError(f"{path} has more tensors than the limit of {MAX_TENSORS:,}")


def _numbers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)
