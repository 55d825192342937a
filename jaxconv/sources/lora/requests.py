"""The adapters that a user asks for, and their record in `jaxconv.json`."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import user_path
from jaxconv.manifest import MANIFEST
from jaxconv.sources.lora.adapter import Adapter
from jaxconv.sources.lora.locate import open_adapter

Place = str | Path
Lora = Place | Sequence[Place] | Mapping[str, Place] | None


@dataclass(frozen=True)
class Request:
    name: str | None
    source: str
    scale: float
    adapter: Adapter

    def record(self, file: str | None = None) -> dict[str, Any]:
        """`file` is a split adapter's graph. A merged one has none."""
        revision = self.adapter.revision
        return {"source": self.source, "revision": revision, "scale": self.scale, "file": file}


def open_requests(lora: Lora, scale: float | None) -> list[Request]:
    scale = 1 if scale is None else scale
    if isinstance(scale, bool) or not isinstance(scale, int | float) or not math.isfinite(scale):
        raise JaxconvError(f"`lora_scale` must be a finite number, not {scale!r}")
    return [
        Request(name, str(place), float(scale), open_adapter(place, scale))
        for name, place in named_places(lora)
    ]


@dataclass(frozen=True)
class Recorded:
    source: str
    revision: str | None
    scale: float
    file: str | None
    """None if it was merged."""


def recorded_adapters(manifest: Mapping[str, Any]) -> list[Recorded]:
    adapters = []
    for record in manifest.get("adapters", []):
        match record:
            case {
                "source": str(source),
                "revision": revision,
                "scale": int() | float() as scale,
            } if abs(scale) <= sys.float_info.max:
                file = record["file"] if isinstance(record.get("file"), str) else None
                adapters.append(Recorded(source, revision, float(scale), file))
            case _:
                raise JaxconvError(f"{MANIFEST} is damaged: an adapter lacks its source or scale")
    return adapters


def named_places(lora: Lora) -> list[tuple[str | None, Place]]:
    if isinstance(lora, Mapping):
        return list(lora.items())
    return [_split_name(place) for place in ([lora] if isinstance(lora, Place) else lora or [])]


def _split_name(place: Place) -> tuple[str | None, Place]:
    """Training runs name folders like `lr=1e-4`, so one that exists is taken whole."""
    if isinstance(place, Path) or "=" not in place or user_path(place).exists():
        return None, place
    name, _, rest = place.partition("=")
    return name, rest
