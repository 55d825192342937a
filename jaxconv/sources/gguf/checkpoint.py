"""A GGUF file, or the parts of a split one, as a checkpoint."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from jaxconv.errors import JaxconvError
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.tensor import Tensor
from jaxconv.sources.gguf.architectures import DIALECTS
from jaxconv.sources.gguf.config import read_config
from jaxconv.sources.gguf.header import MAGIC, Header, read_header
from jaxconv.sources.gguf.metadata import Section
from jaxconv.sources.gguf.names import restore
from jaxconv.sources.gguf.tensors import stored_tensors
from jaxconv.sources.safetensors import check_tensor_count

_PART = re.compile(r"(.*)-\d{5}-of-\d{5}\.gguf", re.DOTALL)
SAMPLING = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}


def is_gguf(path: Path) -> bool:
    """By name or by content, since some programs store models under their hashes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".gguf" or file.read(len(MAGIC)) == MAGIC


def is_gguf_source(path: Path) -> bool:
    """Whether it is a GGUF file of an architecture that can be converted from, or part of one."""
    if not is_gguf(path):
        return False
    metadata = read_header(path).metadata
    return "split.no" in metadata or str(metadata.get("general.architecture")) in DIALECTS


def parts_pattern(name: str) -> str:
    """A glob for the file, and for its other parts if it is one of several."""
    match = _PART.fullmatch(name)
    return f"{glob.escape(match[1])}-?????-of-?????.gguf" if match else glob.escape(name)


def read_gguf(path: Path) -> Checkpoint:
    """Any part of a split file stands for the whole."""
    headers = list(_parts(read_header(path)))
    first, general = headers[0], Section(headers[0], "general")
    if general.get("type") not in (None, "model"):
        raise general.error("type", "is not a language model")
    dialect = general.choice("architecture", DIALECTS)
    stored: dict[str, Tensor] = {}
    for header in headers:
        for tensor in stored_tensors(header):
            if stored.setdefault(tensor.name, tensor) is not tensor:
                raise JaxconvError(f"{header.path} repeats tensor {tensor.name}")
        check_tensor_count(path, len(stored))
    config = read_config(Section(first, general.get("architecture")), dialect, stored)
    given = Section(first, "general.sampling")
    sampling = {ours: given.get(key) for key, ours in SAMPLING.items() if given.has(key)}
    return Checkpoint(first.path, config, restore(stored, dialect, config), sampling)


def _parts(given: Header) -> Iterator[Header]:
    count = Section(given, "split").size("count", 1, least=0)
    if count <= 1:
        yield given
        return
    if not (match := _PART.fullmatch(given.path.name)):
        raise JaxconvError(
            f"{given.path} is one of {count} parts, whose names must end like "
            f"-00001-of-{count:05}.gguf"
        )
    for index in range(count):
        path = given.path.with_name(f"{match[1]}-{index + 1:05}-of-{count:05}.gguf")
        if not path.is_file():
            raise JaxconvError(f"{path} is missing; finish the download")
        header = given if path == given.path else read_header(path)
        if header.metadata.get("split.no") != index:
            raise Section(header, "split").error("no", "does not match the file's name")
        yield header
