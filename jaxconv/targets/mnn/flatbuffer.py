"""A graph's JSON form to and from its binary form."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import flatbuffers
from flatbuffers import number_types
from flatbuffers.table import Table

from jaxconv.targets.mnn.schema import ENUMS, TABLES

_SCALARS = {
    "bool": ("?", number_types.BoolFlags),
    "int8": ("b", number_types.Int8Flags),
    "uint8": ("B", number_types.Uint8Flags),
    "int32": ("i", number_types.Int32Flags),
    "int64": ("q", number_types.Int64Flags),
    "float32": ("f", number_types.Float32Flags),
}
_ENUM_NAMES = {enum: {v: name for name, v in values.items()} for enum, (_, values) in ENUMS.items()}
_SLOTS = {table: 1 + max(f.slot for f in fields.values()) for table, fields in TABLES.items()}


def encode(net: Mapping[str, Any]) -> bytes:
    writer = Writer()
    writer.builder.Finish(writer.value("Net", net))
    return bytes(writer.builder.Output())


def decode(data: bytes) -> dict[str, Any]:
    """The fields that the schema lists. Raises ValueError if `data` is no graph."""
    try:
        net: dict[str, Any] = _Reader(data).value("Net", 0)
    except (struct.error, TypeError, IndexError) as error:
        raise ValueError("an offset points outside the file") from error
    return net


class Writer:
    """Writes equal values once. Most of a graph repeats, and the builder is slow."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self._written: dict[tuple[str, str], int] = {}

    def value(self, kind: str, value: Any) -> int:
        if kind in ("Net", "Op", "[Op]", "SubGraphProto", "[SubGraphProto]"):
            return self._write(kind, value)
        key = (kind, repr(value))
        if key not in self._written:
            self._written[key] = self._write(kind, value)
        return self._written[key]

    def _write(self, kind: str, value: Any) -> int:
        if kind == "string":
            return int(self.builder.CreateString(value))
        return self._table(kind, value) if kind in TABLES else self._vector(kind[1:-1], value)

    def _vector(self, kind: str, items: list[Any]) -> int:
        builder = self.builder
        if kind in _SCALARS:
            code, flags = _SCALARS[kind]
            builder.StartVector(flags.bytewidth, len(items), flags.bytewidth)
            builder.head -= flags.bytewidth * len(items)
            struct.pack_into(f"<{len(items)}{code}", builder.Bytes, builder.head, *items)
        else:
            offsets = [self.value(kind, item) for item in items]
            builder.StartVector(4, len(items), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def _table(self, table: str, values: Mapping[str, Any]) -> int:
        scalars, offsets = [], []
        for name, value in values.items():
            field = TABLES[table][name]
            kind = values["main_type"] if field.kind == "union" else field.kind
            if field.kind in ENUMS:
                kind, value = ENUMS[kind][0], ENUMS[kind][1][value]
            if kind in _SCALARS:
                scalars.append((_SCALARS[kind][1], field.slot, value, field.default))
            else:
                offsets.append((field.slot, self.value(kind, value), 0))
        self.builder.StartObject(_SLOTS[table])
        for offset in offsets:
            self.builder.PrependUOffsetTRelativeSlot(*offset)
        for scalar in scalars:
            self.builder.PrependSlot(*scalar)
        return int(self.builder.EndObject())


class _Reader:
    """Reads a shared value once, so that a small file cannot describe a huge graph."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._read: dict[tuple[str, int], Any] = {}
        self._budget = 4 * len(data)

    def value(self, kind: str, reference: int) -> Any:
        key = (kind, reference + struct.unpack_from("<I", self._data, reference)[0])
        if key not in self._read:
            self._read[key] = self._table(*key) if kind in TABLES else self._sequence(*key)
        return self._read[key]

    def _sequence(self, kind: str, position: int) -> Any:
        (count,) = struct.unpack_from("<I", self._data, position)
        start, item = position + 4, kind[1:-1]
        self._budget -= count
        if self._budget < 0 or start + count > len(self._data):
            raise ValueError("a list is longer than the file")
        if kind == "string":
            return self._data[start : start + count].decode()
        if item in _SCALARS:
            return list(struct.unpack_from(f"<{count}{_SCALARS[item][0]}", self._data, start))
        return [self.value(item, start + 4 * index) for index in range(count)]

    def _table(self, name: str, position: int) -> dict[str, Any]:
        table = Table(self._data, position)
        values: dict[str, Any] = {}
        for key, field in TABLES[name].items():
            kind = ENUMS[field.kind][0] if field.kind in ENUMS else field.kind
            kind = values["main_type"] if kind == "union" else kind
            slot = 4 + 2 * field.slot
            if kind in _SCALARS:
                number = table.GetSlot(slot, field.default, _SCALARS[kind][1])
                values[key] = _ENUM_NAMES.get(field.kind, {}).get(number, number)
            elif (offset := table.Offset(slot)) and (field.kind != "union" or kind in TABLES):
                values[key] = self.value(kind, position + offset)
        return values


def as_json(net: dict[str, Any]) -> bytes:
    """An operator a line: readable, and far quicker to write than indented JSON."""
    return json.dumps(net).replace('{"type": "', '\n{"type": "').encode() + b"\n"


def all_operators(net: dict[str, Any]) -> list[dict[str, Any]]:
    nested = (op for subgraph in net.get("subgraphs", ()) for op in subgraph["nodes"])
    return [*net["oplists"], *nested]
