"""Finding again what an output was made from, by its manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from jaxconv.api.source import FolderSource, open_source
from jaxconv.errors import JaxconvError
from jaxconv.sources.lora import Adapter, open_adapter, recorded_adapters
from jaxconv.sources.lora.requests import Recorded
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.places import find_recorded, pinned

Place = str | Path


@dataclass(frozen=True)
class Inputs:
    output: Path
    manifest: Mapping[str, Any]
    lora: Place | Sequence[Place] | None
    """In place of the recorded adapters: the merged ones, or else all."""

    def source(
        self, place: Place | None, tokenizer: Place | None
    ) -> CheckpointSource | FolderSource:
        """The arguments take the place of the recorded ones."""
        manifest = self.manifest
        place = place or self._find(
            manifest["source"], manifest.get("revision"), "source", "source"
        )
        if not tokenizer and (named := manifest.get("tokenizer")):
            tokenizer = find_recorded(named, self.output) or named  # which may be a hub id
        merged = [self.adapter(*each) for each in self.adapters() if not each[0].file]
        return open_source(place, tokenizer, merged)

    def adapters(self) -> list[tuple[Recorded, Place | None]]:
        """The merged ones first. Each has the place that was given for it, if any."""
        records = sorted(recorded_adapters(self.manifest), key=lambda record: bool(record.file))
        given = [self.lora] if isinstance(self.lora, Place) else list(self.lora or ())
        merged = sum(not record.file for record in records)
        if len(given) not in (0, merged, len(records)):
            split = f" and {len(records) - merged} split" * (len(records) > merged)
            raise JaxconvError(
                f"{self.output} has {merged} merged{split} adapters; give each with --lora"
            )
        return list(zip_longest(records, given))

    def adapter(self, record: Recorded, place: Place | None) -> Adapter:
        place = place or self._find(record.source, record.revision, "adapter", "lora")
        return open_adapter(place, record.scale)

    def _find(self, place: str, revision: str | None, what: str, flag: str) -> Place:
        if found := (pinned(place, revision) if revision else find_recorded(place, self.output)):
            return found
        raise JaxconvError(f"the {what}, {place}, is not there; give it with --{flag}")
