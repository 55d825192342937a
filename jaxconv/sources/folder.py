"""A Hugging Face model folder: its config, and its weights in one file or in shards."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.families.config import Config
from jaxconv.files import read_json, read_optional, read_settings
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.tensor import Tensor
from jaxconv.sources.pytorch import read_pytorch
from jaxconv.sources.quantized import QUANTIZATION_FILES, join_quantized, split_config
from jaxconv.sources.safetensors import check_tensor_count, read_safetensors
from jaxconv.sources.voices import VOICES_FILE


@dataclass(frozen=True)
class WeightFormat:
    file: str
    read: Callable[[Path], dict[str, Tensor]]

    @property
    def index(self) -> str:
        return f"{self.file}.index.json"


# In transformers' order of preference, within which a single file comes before an index.
FORMATS = (
    WeightFormat("model.safetensors", read_safetensors),
    WeightFormat("pytorch_model.bin", read_pytorch),
)
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
SETTINGS_FILES = (
    *_PROCESSOR_FILES,
    VOICES_FILE,
    "config.json",
    "generation_config.json",
    *QUANTIZATION_FILES,
    *(kind.index for kind in FORMATS),
)


def read_folder(folder: Path, revision: str | None = None) -> Checkpoint:
    config, reader = split_config(folder, read_settings(folder / "config.json"))
    sampling = read_optional(folder / "generation_config.json")
    tensors = read_tensors(folder)
    if reader:
        tensors = join_quantized(tensors, reader)
    return Checkpoint(folder, config, tensors, sampling, revision, _read_processing(folder))


def _read_processing(folder: Path) -> dict[str, Any]:
    whole, own = (read_optional(folder / name) for name in _PROCESSOR_FILES)
    return Config(whole, file=_PROCESSOR_FILES[0]).table("image_processor") or own


def read_tensors(folder: Path) -> dict[str, Tensor]:
    kind, files = weight_files(folder, [path.name for path in folder.iterdir()])
    tensors: dict[str, Tensor] = {}
    for file, indexed in files.items():
        path = folder / file
        if not path.is_file():
            raise JaxconvError(f"{path} is missing; finish the download")
        shard = kind.read(path)
        if absent := [name for name in indexed if name not in shard]:
            raise JaxconvError(f"{path} lacks tensor {absent[0]}, which {kind.index} puts there")
        # The index settles which copy of a repeated tensor counts. Tensors that it omits are
        # kept, as in transformers, so that they get used or refused.
        tensors |= {name: shard[name] for name in shard.keys() - tensors.keys() | set(indexed)}
        check_tensor_count(folder, len(tensors))
    return dict(sorted(tensors.items()))


def weight_files(
    folder: Path, listing: Collection[str]
) -> tuple[WeightFormat, dict[str, list[str]]]:
    """Of the files in `listing`, those that hold the weights, each with its indexed tensors."""
    for kind in FORMATS:
        if kind.file in listing:
            return kind, {kind.file: []}
        if kind.index in listing:
            return kind, _read_index(folder / kind.index)
    wanted = ", ".join(name for kind in FORMATS for name in (kind.file, kind.index))
    raise JaxconvError(f"{folder} has no weights: it needs one of {wanted}")


def _read_index(path: Path) -> dict[str, list[str]]:
    weight_map = read_json(path).get("weight_map")
    if not isinstance(weight_map, dict) or not all(isinstance(f, str) for f in weight_map.values()):
        raise JaxconvError(f"{path} needs a weight_map from tensor names to file names")
    check_tensor_count(path, len(weight_map))
    files: dict[str, list[str]] = {}
    for name, file in weight_map.items():
        files.setdefault(file, []).append(name)
    for file in files:
        # Judged by name alone, because the hub's cache links its files to another folder.
        if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
            raise JaxconvError(f"{path} names {file}, which is outside its folder")
    return files
