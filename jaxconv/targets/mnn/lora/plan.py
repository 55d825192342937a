"""Planning the adapter graphs of one base."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from jaxconv.sources.lora import Request
from jaxconv.targets.mnn.lora.branch import Branch
from jaxconv.targets.mnn.lora.files import graph_files
from jaxconv.targets.mnn.lora.matching import Host, match_branches
from jaxconv.targets.mnn.lora.splice import added_size, splice


@dataclass(frozen=True)
class AdapterGraphs:
    branches: dict[str, list[Branch]]
    """By file."""
    records: list[dict[str, Any]]
    """For the manifest."""
    notes: list[str]
    size: int
    """About how many bytes the adapters' weights take."""

    def documents(self, base: Callable[[], bytes]) -> dict[str, Callable[[], bytes]]:
        graph = cache(base)

        def render(file: str) -> bytes:
            return splice(graph(), self.branches[file])

        return {file: partial(render, file) for file in self.branches}


def plan_graphs(requests: Sequence[Request], host: Host, taken: Collection[str]) -> AdapterGraphs:
    """`taken` are the base's own files."""
    files = graph_files([request.name for request in requests], taken)
    branches, notes = {}, []
    for file, request in zip(files, requests, strict=True):
        branches[file], own_notes = match_branches(request.adapter, host)
        notes += own_notes
    records = [request.record(file) for file, request in zip(files, requests, strict=True)]
    return AdapterGraphs(branches, records, notes, sum(map(added_size, branches.values())))
