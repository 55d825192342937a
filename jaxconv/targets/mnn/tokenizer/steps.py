"""The normalizers and pre-tokenizers that the runtime has, as records of tokenizer.mtok."""

import struct
from collections.abc import Sequence
from typing import Literal

from jaxconv.errors import JaxconvError

MAX_STRING_BYTES = 0xFFFF


def string(text: str) -> bytes:
    data = text.encode()
    if len(data) > MAX_STRING_BYTES:
        raise too_long(text)
    return len(data).to_bytes(2, "little") + data


def too_long(text: str) -> JaxconvError:
    return JaxconvError(
        f"the tokenizer needs a string of over {MAX_STRING_BYTES} bytes, which MNN cannot hold: "
        f"{text[:40]!r}..."
    )


def prepend(text: str) -> bytes:
    return b"\x02" + string(text)


def replace(old: str, new: str) -> bytes:
    return b"\x03" + string(old) + string(new)


def normalizer(steps: Sequence[bytes]) -> bytes:
    return struct.pack("<BI", 4, len(steps)) + b"".join(steps)


def byte_level(use_regex: bool) -> bytes:
    return bytes([1, use_regex])


def metaspace(replacement: str, add_prefix: bool) -> bytes:
    """Puts a space before each word that lacks one if `add_prefix`, then replaces all spaces."""
    return b"\x03" + string(replacement) + bytes([add_prefix])


def split(pattern: str, keep: Literal["all", "matches", "rest"] = "all") -> bytes:
    return b"\x04" + string(pattern) + bytes([keep == "matches", keep != "all"])


def pre_tokenizer(steps: Sequence[bytes]) -> bytes:
    return struct.pack("<BI", 6, len(steps)) + b"".join(steps)
