"""Writing a changed copy of a graph without understanding all of it.

The old file's bytes become the tail of the new one, and new tables point back into them. So
operators and fields that our schema lacks are carried over untouched.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.table import Table

from jaxconv.targets.mnn.flatbuffer import Writer

# Each slot of the tables that get copied: a scalar's bytes, or 0 for a reference.
NET = (0, 0, 0, 0, 0, 1, 1, 0, 4, 1, 0, 0)
SUBGRAPH = (0, 0, 0, 0, 0, 0)
OPERATOR = (0, 1, 0, 0, 0, 4, 1, 0)
_ALIGNMENT = 16


@dataclass(frozen=True)
class Written:
    """Something that is in the new file, by its distance from the end."""

    offset: int


class Editor(Writer):
    """Also takes arrays for lists of floats, and `Written` for any reference."""

    def __init__(self, data: bytes, room: int) -> None:
        """`room` is about how many bytes will be added."""
        super().__init__()
        self._old = data + bytes(-len(data) % _ALIGNMENT)
        self.builder = flatbuffers.Builder(2 * len(self._old) + room)
        self.builder.Prep(_ALIGNMENT, len(self._old))
        self._prepend(self._old)
        self.root = self._follow(0)

    def value(self, kind: str, value: Any) -> int:
        if isinstance(value, Written):
            return value.offset
        if isinstance(value, np.ndarray):
            self.builder.StartVector(4, value.size, 4)
            self._prepend(np.ascontiguousarray(value, "<f4").data.cast("B"))
            return int(self.builder.EndVector())
        if kind == "[string]":  # long, and never repeated
            return self._write(kind, value)
        return super().value(kind, value)

    def items(self, table: Written, slot: int) -> list[Written]:
        """The members of an old table's list of tables or strings."""
        if (start := self._sequence(table, slot)) is None:
            return []
        return [self._follow(start + 4 * (index + 1)) for index in range(self._number(start))]

    def child(self, table: Written, slot: int) -> Written:
        if not (field := self._field(table, slot)):
            raise ValueError("an operator is incomplete")
        return self._follow(field)

    def indexes(self, table: Written, slot: int) -> tuple[int, ...]:
        if (start := self._sequence(table, slot)) is None:
            return ()
        return struct.unpack_from(f"<{self._number(start)}i", self._old, start + 4)

    def text(self, table: Written, slot: int) -> str:
        if (start := self._sequence(table, slot)) is None:
            return ""
        return self._old[start + 4 : start + 4 + self._number(start)].decode()

    def copy(self, table: Written, slots: Sequence[int], changes: Mapping[int, Written]) -> Written:
        """An old table with some references changed."""
        position = self._position(table)
        vtable = position - struct.unpack_from("<i", self._old, position)[0]
        count = struct.unpack_from("<H", self._old, vtable)[0] // 2 - 2
        if any(self._field(table, slot) for slot in range(len(slots), count)):
            raise ValueError("it has fields from a later release of MNN")
        fields: dict[int, Written | bytes] = {
            slot: self._old[field : field + size] if size else self._follow(field)
            for slot, size in enumerate(slots)
            if (field := self._field(table, slot))
        }
        return self.table(fields | dict(changes))

    def table(self, fields: Mapping[int, Written | bytes]) -> Written:
        """From each slot's reference, or its scalar's bytes."""
        self.builder.StartObject(max(fields, default=0) + 1)
        for slot, value in fields.items():
            if isinstance(value, Written):
                self.builder.PrependUOffsetTRelative(value.offset)
            else:
                self.builder.Prep(len(value), 0)
                self._prepend(value)
            self.builder.Slot(slot)
        return Written(self.builder.EndObject())

    def put(self, kind: str, value: Any) -> Written:
        return Written(self.value(kind, value))

    def finish(self, root: Written) -> bytes:
        self.builder.Finish(root.offset)
        return bytes(memoryview(self.builder.Bytes)[self.builder.head :])

    def _prepend(self, data: bytes | memoryview) -> None:
        """There is room once the builder has been told of the size."""
        builder = self.builder
        builder.head -= len(data)
        memoryview(builder.Bytes)[builder.head : builder.head + len(data)] = data

    def _position(self, old: Written) -> int:
        return len(self._old) - old.offset

    def _number(self, position: int) -> int:
        return int(struct.unpack_from("<I", self._old, position)[0])

    def _follow(self, reference: int) -> Written:
        return Written(len(self._old) - reference - self._number(reference))

    def _field(self, table: Written, slot: int) -> int:
        """Where a field is, or 0 if it is absent."""
        position = self._position(table)
        offset = int(Table(self._old, position).Offset(4 + 2 * slot))
        return offset and position + offset

    def _sequence(self, table: Written, slot: int) -> int | None:
        field = self._field(table, slot)
        return self._position(self._follow(field)) if field else None
