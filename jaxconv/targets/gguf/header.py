"""Writing a GGUF header. The format's own library packs a vocabulary ten times slower."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxconv.sources.gguf.header import MAGIC, Entry

ALIGNMENT = 32
_VERSION = 3
_UINT32, _INT32, _FLOAT32, _BOOL, _STRING, _ARRAY = 4, 5, 6, 7, 8, 9
_LENGTH = struct.Struct("<Q").pack


def encode_header(metadata: Mapping[str, Any], entries: Iterable[Entry]) -> bytes:
    """Padded up to where the data starts. Values of None are left out."""
    values = [_texts([key]) + _value(value) for key, value in metadata.items() if value is not None]
    tensors = [_entry(entry) for entry in entries]
    counts = struct.pack("<IQQ", _VERSION, len(tensors), len(values))
    header = b"".join([MAGIC, counts, *values, *tensors])
    return header + bytes(-len(header) % ALIGNMENT)


def _entry(entry: Entry) -> bytes:
    numbers = (len(entry.shape), *entry.shape[::-1], entry.type, entry.offset)
    return _texts([entry.name]) + struct.pack(f"<I{len(entry.shape)}QIQ", *numbers)


def _value(value: Any) -> bytes:
    match value:
        case bool():
            return struct.pack("<I?", _BOOL, value)
        case np.integer():
            return struct.pack("<Ii", _INT32, value)
        case int():
            return struct.pack("<II", _UINT32, value)
        case float():
            return struct.pack("<If", _FLOAT32, value)
        case str():
            return struct.pack("<I", _STRING) + _texts([value])
        case list():
            return struct.pack("<IIQ", _ARRAY, _STRING, len(value)) + _texts(value)
    kind = {"int32": _INT32, "float32": _FLOAT32}[value.dtype.name]
    return struct.pack("<IIQ", _ARRAY, kind, len(value)) + bytes(value.data)


def _texts(texts: Iterable[str]) -> bytes:
    encoded = [text.encode("utf-8", "surrogateescape") for text in texts]
    return b"".join([_LENGTH(len(data)) + data for data in encoded])
