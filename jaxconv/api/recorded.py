"""Finding again what an output was made from, by its manifest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from jaxconv.api.source import FolderSource, open_source
from jaxconv.errors import JaxconvError
from jaxconv.sources.lora import Adapter, Lora, open_adapter, recorded_adapters
from jaxconv.sources.lora.requests import Place, Recorded, named_places
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.places import find_recorded, pinned
from jaxconv.targets.mnn.lora.files import graph_file
from jaxconv.verification.adapters import Split


@dataclass(frozen=True)
class Inputs:
    output: Path
    manifest: Mapping[str, Any]
    lora: Lora
    """In place of the recorded adapters: all the merged ones in turn, and split ones by name."""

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
        merged = [self._open(record, given) for record, given in self._places() if not record.file]
        return open_source(place, tokenizer, merged)

    def split(self) -> Iterator[Split]:
        for record, given in self._places():
            if record.file:
                try:
                    yield Split(record.file, self._open(record, given))
                except JaxconvError as error:
                    if given:
                        raise
                    yield Split(record.file, None, str(error))

    def _places(self) -> list[tuple[Recorded, Place | None]]:
        records, given = recorded_adapters(self.manifest), named_places(self.lora)
        merged, split = ([r for r in records if bool(r.file) == apart] for apart in (False, True))
        plain = [place for name, place in given if name is None]
        named = {graph_file(name): place for name, place in given if name is not None}
        files = [str(record.file) for record in split]
        if not merged and len(plain) == len(files) == 1:
            named[files[0]] = plain.pop()
        if len(plain) not in (0, len(merged)) or named.keys() - files:
            advice = f", and as NAME=DIR for {', '.join(files)}" if files else ""
            raise JaxconvError(
                f"{self.output} has {len(merged)} merged adapters; give each with --lora{advice}"
            )
        return [*zip_longest(merged, plain), *zip(split, map(named.get, files), strict=True)]

    def _open(self, record: Recorded, place: Place | None) -> Adapter:
        place = place or self._find(record.source, record.revision, "adapter", "lora")
        return open_adapter(place, record.scale)

    def _find(self, place: str, revision: str | None, what: str, flag: str) -> Place:
        if found := (pinned(place, revision) if revision else find_recorded(place, self.output)):
            return found
        raise JaxconvError(f"the {what}, {place}, is not there; give it with --{flag}")
