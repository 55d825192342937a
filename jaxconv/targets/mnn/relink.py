"""Pointing a graph that exists, whoever wrote it, at a new weight file."""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import read_json
from jaxconv.targets.mnn.editor import NET, OPERATOR, SUBGRAPH, Editor, Written
from jaxconv.targets.mnn.flatbuffer import all_operators, as_json
from jaxconv.targets.mnn.schema import TABLES

Links = Mapping[str, Mapping[str, Any]]
"""By operator name, the fields that say where its weights are and how they are stored."""

_LAYER_NORM = (0, 4, 0, 0, 4, 0, 1)
_OPERATORS, _SUBGRAPHS = TABLES["Net"]["oplists"].slot, TABLES["Net"]["subgraphs"].slot
_NODES = TABLES["SubGraphProto"]["nodes"].slot


def relink(path: Path, links: Links) -> bytes:
    def operators(graph: Written, slot: int) -> dict[int, Written]:
        new = [_operator(editor, old, links) for old in editor.items(graph, slot)]
        return {slot: editor.put("[Op]", new)}

    try:
        editor = Editor(path.read_bytes(), 0)
        changes = operators(editor.root, _OPERATORS)
        if old := editor.items(editor.root, _SUBGRAPHS):
            subgraphs = [editor.copy(each, SUBGRAPH, operators(each, _NODES)) for each in old]
            changes[_SUBGRAPHS] = editor.put("[Op]", subgraphs)
        return editor.finish(editor.copy(editor.root, NET, changes))
    except (ValueError, TypeError, struct.error) as error:
        raise JaxconvError(f"{path} cannot be copied: {error}") from None


def _operator(editor: Editor, old: Written, links: Links) -> Written:
    link, main_slot = (
        links.get(editor.text(old, TABLES["Op"]["name"].slot)),
        TABLES["Op"]["main"].slot,
    )
    if link is None:
        return old
    main = editor.child(old, main_slot)
    if "common" in link:
        common = editor.child(main, TABLES["Convolution2D"]["common"].slot)
        main = editor.put("Convolution2D", {**link, "common": common})
    else:
        external = {TABLES["LayerNorm"]["external"].slot: editor.put("[int64]", link["external"])}
        main = editor.copy(main, _LAYER_NORM, external)
    return editor.copy(old, OPERATOR, {main_slot: main})


def relink_json(path: Path, links: Links) -> bytes:
    net = read_json(path)
    try:
        for operator in all_operators(net):
            if link := links.get(operator.get("name", "")):
                main = operator["main"]
                kept = {"common": main["common"]} if "common" in link else main
                operator["main"] = {**link, **kept, "external": link["external"]}
    except (KeyError, TypeError, AttributeError):
        raise JaxconvError(f"{path} is not an MNN graph") from None
    return as_json(net)
