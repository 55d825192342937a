"""Whether an output is what its order would write now: made that way, after its inputs changed."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from jaxconv.api.order import Order
from jaxconv.api.source import FolderSource, origin_of
from jaxconv.errors import JaxconvError
from jaxconv.files import user_path
from jaxconv.manifest import MANIFEST
from jaxconv.sources.gguf import parts_pattern
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.places import find_recorded
from jaxconv.targets.mnn.lora.files import graph_file
from jaxconv.targets.output import Output
from jaxconv.targets.outputs import open_output

_READ = (".safetensors", ".bin", ".json", ".jinja", ".model", ".tiktoken", ".txt", ".mnn", ".mtok")
_SAME = ("tool_version", "target", "revision")


def input_places(order: Order, source: CheckpointSource | FolderSource) -> list[Path]:
    places = [origin_of(source)[0], *(r.adapter.folder for r in (*order.merged, *order.split))]
    given = (user_path(name) for name in (order.tokenizer, order.recipe.calib) if name)
    return [place.resolve() for place in (*places, *given) if place.exists()]


def is_up_to_date(
    order: Order, source: CheckpointSource | FolderSource, outputs: Collection[Path]
) -> bool:
    """`outputs` are all those of the batch. They may lie among its inputs, and are none.

    Raises, with the reason, for an output that is out of date and may not be replaced.
    """
    try:
        output = open_output(order.output)
        if not output or not output.manifest:
            return False
        output.tensors()  # which finds a file that is cut off
    except (JaxconvError, OSError):
        return False
    reason = next(_changes(order, source, output, outputs), None)
    if reason and not (order.force or order.only_adds_adapters):
        raise JaxconvError(f"{order.output} is out of date: {reason}; pass --force to replace it")
    return not reason


def _changes(
    order: Order, source: CheckpointSource | FolderSource, output: Output, outputs: Collection[Path]
) -> Iterator[str]:
    made, split = output.manifest or {}, [r.record(graph_file(r.name)) for r in order.split]
    wanted = order.manifest(origin_of(source)[1], order.recipe, split=split)
    for key in (key for key in _SAME if made.get(key) != wanted.get(key)):
        yield f"its {key.replace('_', ' ')} is {made.get(key)}"
    if _asked(made, lambda name: find_recorded(name, output.path)) != _asked(wanted, _if_there):
        yield "it was made from another source, or with other options"
    for name in made["files"] if output.path.is_dir() else ():
        if not (output.path / name).exists():
            yield f"{name} is missing"
    written = (output.path / MANIFEST if output.path.is_dir() else output.path).stat().st_mtime_ns
    for file in (file for place in input_places(order, source) for file in _files(place)):
        # The change time, since a file that is moved or copied in can keep its modification time.
        if file.resolve() not in outputs and file.stat().st_ctime_ns >= written:
            yield f"{file} has changed"


def _asked(manifest: dict[str, object], find: Callable[[str], Path | None]) -> object:
    """With paths as they resolve, so that it does not matter where the batch was started."""

    def place(name: object) -> object:
        return path.resolve() if isinstance(name, str) and (path := find(name)) else name

    recipe, adapters = manifest.get("asked", manifest["recipe"]), manifest.get("adapters", [])
    assert isinstance(recipe, dict) and isinstance(adapters, list)
    return (
        [place(manifest.get(key)) for key in ("source", "tokenizer")],
        recipe | {"calib": place(recipe.get("calib"))},
        [record | {"source": place(record.get("source"))} for record in adapters],
    )


def _if_there(name: str) -> Path | None:
    return path if (path := user_path(name)).exists() else None


def _files(place: Path) -> Iterator[Path]:
    if place.is_dir():
        return (path for path in place.iterdir() if path.name.endswith((*_READ, ".weight", ".pt")))
    return place.parent.glob(parts_pattern(place.name))
