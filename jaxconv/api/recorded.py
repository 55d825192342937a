"""Finding again what an output was made from, by its manifest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxconv.api.source import FolderSource, open_source
from jaxconv.errors import JaxconvError
from jaxconv.sources.lora import open_adapter, recorded_adapters
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.places import find_recorded, pinned

Place = str | Path


def reopen_source(
    output: Path,
    manifest: Mapping[str, Any],
    source: Place | None,
    tokenizer: Place | None,
    lora: Place | Sequence[Place] | None,
) -> CheckpointSource | FolderSource:
    """The last three take the place of the recorded ones."""

    def find(place: str, revision: str | None, what: str, flag: str) -> Place:
        if found := (pinned(place, revision) if revision else find_recorded(place, output)):
            return found
        raise JaxconvError(f"the {what}, {place}, is not there; give it with --{flag}")

    source = source or find(manifest["source"], manifest.get("revision"), "source", "source")
    if not tokenizer and (named := manifest.get("tokenizer")):
        tokenizer = find_recorded(named, output) or named  # which may be a hub id
    merged = recorded_adapters(manifest)
    given = [lora] if isinstance(lora, Place) else lora
    if given and len(given) != len(merged):
        raise JaxconvError(f"{output} has {len(merged)} merged adapters; give each with --lora")
    places = given or [find(place, revision, "adapter", "lora") for place, revision, _ in merged]
    adapters = [open_adapter(place, each[2]) for place, each in zip(places, merged, strict=True)]
    return open_source(source, tokenizer, adapters)
