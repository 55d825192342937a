"""A batch file: `[[job]]` tables, each with a source, an output and options of `convert`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError, unknown_key
from jaxconv.files import read_toml, user_path
from jaxconv.recipe import OPTIONS

Table = Mapping[str, Any]
MAX_JOBS = 10_000

_PLACE, _SWITCH = ((str, Path), "a path"), ((bool,), "true or false")
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(("source", "output", "tokenizer"), _PLACE),
    **dict.fromkeys(("lora_split", "force"), _SWITCH),
    **dict.fromkeys(("to", "device"), ((str,), "a name")),
    "recipe": ((str, Path, dict), "a path or a table"),
    "lora": ((str, Path, list, dict), "a path, or a list or table of them"),
    "lora_scale": ((int, float), "a number"),
}


def read_jobs(jobs: str | Path | Sequence[Table]) -> tuple[Sequence[Table], Path]:
    """The tables, and the folder that their paths start from."""
    where, folder = "`jobs`", Path()
    if isinstance(jobs, str | Path):
        path = user_path(jobs)
        where, folder, document = str(path), path.parent, read_toml(path)
        for key in document.keys() - {"job"}:
            raise JaxconvError(f"{path}: `{key}` is outside any job; write each under [[job]]")
        jobs = document.get("job", [])
    if not isinstance(jobs, list | tuple) or not all(isinstance(job, Mapping) for job in jobs):
        raise JaxconvError(f"{where}: write each job under its own [[job]] heading")
    if not 0 < len(jobs) <= MAX_JOBS:
        raise JaxconvError(f"{where} has {len(jobs):,} jobs; it needs 1 to {MAX_JOBS:,}")
    return jobs, folder


def job_arguments(table: Table, folder: Path) -> dict[str, Any]:
    """For `convert`. The options that a recipe can hold are checked when it is loaded."""
    arguments, known = {}, [*_KINDS, *OPTIONS]
    for spelling, value in table.items():
        if (key := spelling.replace("-", "_")) == "rule":
            raise JaxconvError("unknown key `rule`; rules go under [[job.recipe.rule]]")
        if key not in known:
            raise JaxconvError(unknown_key(spelling, known))
        if key in _KINDS and (not isinstance(value, _KINDS[key][0]) or value == ""):
            raise JaxconvError(f"`{spelling}` must be {_KINDS[key][1]}, not {value!r}")
        arguments[key] = value
    for key in {"source", "output"} - arguments.keys():
        raise JaxconvError(f"`{key}` is missing")
    for key in arguments.keys() & {"output", "recipe", "calib"}:
        if isinstance(arguments[key], str | Path):
            arguments[key] = folder / user_path(arguments[key])
    if isinstance(recipe := arguments.get("recipe"), dict) and isinstance(recipe.get("calib"), str):
        beside = folder / recipe["calib"]
        arguments["recipe"] = recipe | {"calib": beside if beside.exists() else recipe["calib"]}
    for key in arguments.keys() & {"source", "tokenizer", "lora"}:
        arguments[key] = _located(arguments[key], folder)
    return arguments


def _located(place: Any, folder: Path) -> Any:
    """What is not there may be a hub id, and stays as it is."""
    if isinstance(place, list):
        return [_located(each, folder) for each in place]
    if isinstance(place, dict):
        return {name: _located(each, folder) for name, each in place.items()}
    if not isinstance(place, str | Path):
        raise JaxconvError(f"{place!r} is not a path")
    name, equals, rest = str(place).partition("=")
    if (path := folder / user_path(place)).exists() or isinstance(place, Path):
        return path
    if equals:
        return f"{name}={_located(rest, folder)}"
    # Or a folder of that name in the current one would be taken for it.
    return path if Path(place).exists() else place
