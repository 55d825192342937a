"""The names of adapter graphs, and telling ours from other files."""

import mmap
import re
import struct
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path

from flatbuffers.table import Table

from jaxconv.errors import JaxconvError
from jaxconv.targets.mnn.names import ENCODERS, VOICES
from jaxconv.targets.mnn.schema import TABLES

DEFAULT_NAME = "lora"
MAKER = "jaxconv adapter"
"""The `bizCode` by which our graphs are known, even in a folder that is not ours."""

# The runtime pastes the name into JSON, so it must need no escaping either.
_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
# Graphs that the runtime looks for in a model's folder.
_RESERVED = ("llm", "embedding", "lm", "mtp", "eagle", VOICES, *chain(*ENCODERS.values()))


def graph_file(name: str | None) -> str:
    name = DEFAULT_NAME if name is None else name.removesuffix(".mnn")
    if not _NAME.fullmatch(name):
        raise JaxconvError(
            f"{name!r} cannot name an adapter: use up to 100 letters, digits, `_`, `-` and `.`, "
            "and start with none of the last two"
        )
    return f"{name}.mnn"


def graph_files(names: Sequence[str | None], taken: Collection[str] = ()) -> list[str]:
    """Case is ignored, as it is where many folders end up."""
    files = [graph_file(name) for name in names]
    used = {file.lower() for file in (*taken, *map(graph_file, _RESERVED))}
    for file in files:
        if file.lower() in used:
            raise JaxconvError(f"the name {file} is taken; choose another with --lora NAME=DIR")
        used.add(file.lower())
    return files


def is_our_adapter(path: Path) -> bool:
    return path.is_file() and _maker(path) == MAKER.encode()


def check_graph(path: Path) -> None:
    if not path.is_file():
        present = [
            other.stem for other in sorted(path.parent.glob("*.mnn")) if is_our_adapter(other)
        ]
        hint = "`jaxconv convert --lora-split` writes adapters"
        hint = f"the adapters there are {', '.join(present)}" if present else hint
        raise JaxconvError(f"{path} is missing; {hint}")
    if _maker(path) is None:
        raise JaxconvError(f"{path} is cut off, or is not an MNN graph")


def _maker(path: Path) -> bytes | None:
    """None for a broken graph. Reads a few bytes of each operator, and none of their weights."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            net = Table(data, struct.unpack_from("<I", data)[0])
            maker, operators = (_field(net, "Net", name) for name in ("bizCode", "oplists"))
            if not operators or not net.VectorLen(operators):
                return None
            start = net.Vector(operators)
            for index in range(net.VectorLen(operators)):
                _field(Table(data, net.Indirect(start + 4 * index)), "Op", "type")
            return bytes(net.String(net.Pos + maker)) if maker else b""
    except (ValueError, TypeError, struct.error):
        return None


def _field(table: Table, kind: str, name: str) -> int:
    return int(table.Offset(4 + 2 * TABLES[kind][name].slot))
