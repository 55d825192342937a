"""Whether an output is what its order would write now: made that way, after its inputs changed."""

import glob
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from jaxconv.api.order import Order
from jaxconv.api.source import FolderSource, origin_of
from jaxconv.errors import JaxconvError
from jaxconv.manifest import MANIFEST
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.mnn.lora.files import graph_file
from jaxconv.targets.outputs import open_output

_READ = (".safetensors", ".bin", ".json", ".jinja", ".model", ".tiktoken", ".txt", ".mnn", ".mtok")
_SAME = ("tool_version", "target", "revision")


def input_places(order: Order, source: CheckpointSource | FolderSource) -> list[Path]:
    places = [origin_of(source)[0], *(r.adapter.folder for r in (*order.merged, *order.split))]
    given = (Path(name).expanduser() for name in (order.tokenizer, order.recipe.calib) if name)
    return [place.resolve() for place in (*places, *given) if place.exists()]


def is_up_to_date(
    order: Order, source: CheckpointSource | FolderSource, outputs: Collection[Path]
) -> bool:
    """`outputs` are all those of the batch. They may lie among its inputs, and are none."""
    try:
        output = open_output(order.output)
        if not output or not (made := output.manifest):
            return False
        output.tensors()  # which finds a file that is cut off
    except (JaxconvError, OSError):
        return False
    split = [request.record(graph_file(request.name)) for request in order.split]
    wanted = order.manifest(origin_of(source)[1], order.recipe, split=split)
    if any(made.get(key) != wanted.get(key) for key in _SAME) or _asked(made) != _asked(wanted):
        return False
    if output.path.is_dir() and not all((output.path / name).exists() for name in made["files"]):
        return False
    written = (output.path / MANIFEST if output.path.is_dir() else output.path).stat().st_mtime_ns
    files = (file for place in input_places(order, source) for file in _files(place))
    # The change time, since a file that is moved or copied in can keep an old modification time.
    return all(f.stat().st_ctime_ns < written for f in files if f.resolve() not in outputs)


def _asked(manifest: dict[str, object]) -> object:
    """With paths as they resolve, so that it does not matter where the batch was started."""

    def place(name: object) -> object:
        return Path(name).resolve() if isinstance(name, str) and Path(name).exists() else name

    recipe, adapters = manifest.get("asked", manifest["recipe"]), manifest.get("adapters", [])
    assert isinstance(recipe, dict) and isinstance(adapters, list)
    return (
        [place(manifest.get(key)) for key in ("source", "tokenizer")],
        recipe | {"calib": place(recipe.get("calib"))},
        [record | {"source": place(record.get("source"))} for record in adapters],
    )


def _files(place: Path) -> Iterator[Path]:
    if place.is_dir():
        return (path for path in place.iterdir() if path.name.endswith((*_READ, ".weight", ".pt")))
    stem = re.sub(r"-\d{5}-of-\d{5}\.gguf$", "", place.name)
    return iter([place, *place.parent.glob(f"{glob.escape(stem)}-?????-of-?????.gguf")])
