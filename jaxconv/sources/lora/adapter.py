"""An adapter's tensors, grouped by the module of the base that they belong to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from jaxconv.errors import JaxconvError
from jaxconv.model.tensor import Tensor
from jaxconv.sources.lora.planes import transposed
from jaxconv.sources.lora.settings import CONFIG_FILE, Settings
from jaxconv.sources.pytorch import read_pytorch
from jaxconv.sources.safetensors import read_safetensors

WEIGHT_FILES = {"adapter_model.safetensors": read_safetensors, "adapter_model.bin": read_pytorch}
FLOATS = ("bfloat16", "float16", "float32")

_KEY = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+?)\.(?:"
    r"(?P<part>lora_(?:A\.weight|B\.weight|B\.bias|embedding_[AB]))"
    r"|(?P<magnitude>lora_magnitude_vector)(?:\.weight)?"
    r"|(?:(?P<wrapper>base_layer|original_module|modules_to_save)\.)?(?P<parameter>weight|bias))"
)


@dataclass(frozen=True)
class Update:
    """A weight gains `scale * b @ a`. An embedding's factors are turned to fit that."""

    a: Tensor
    b: Tensor
    scale: float
    bias: Tensor | None = None
    """The module's output gains `scale` times this."""
    magnitude: Tensor | None = None
    """DoRA's norm for each row of the updated weight, or for each column of an embedding."""
    embedding: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.b.rows, self.a.columns


@dataclass(frozen=True)
class Adapter:
    folder: Path
    revision: str | None
    updates: Mapping[str, Update]
    """By the checkpoint's name for the module."""
    trained: Mapping[str, Tensor]
    """Tensors that were trained whole, by the checkpoint's name for them."""
    frozen: Mapping[str, Tensor]
    """The base's embedding and head as training saw them, perhaps resized."""
    tied: bool

    def error(self, tensor: Tensor, problem: str) -> JaxconvError:
        return _error(self.folder, tensor, problem)

    def check_shape(self, update: Update, shape: tuple[int, ...]) -> None:
        if update.shape != shape:
            raise self.error(
                update.a, f"is for a weight of {list(update.shape)}; the base has {list(shape)}"
            )


def read_adapter(folder: Path, strength: float = 1, revision: str | None = None) -> Adapter:
    """`strength` multiplies the scales that the adapter's config gives."""
    settings = Settings(folder)
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)
    if path is None:
        raise JaxconvError(f"{folder} has no weights: it needs {' or '.join(WEIGHT_FILES)}")
    parts: dict[str, dict[str, Tensor]] = {}
    trained: dict[str, Tensor] = {}
    frozen: dict[str, Tensor] = {}
    for key, tensor in sorted(WEIGHT_FILES[path.name](path).items()):
        match = _KEY.fullmatch(key)
        if not match or ".lora_" in match["module"]:
            raise _error(folder, tensor, "is no part of a LoRA adapter that jaxconv knows")
        if tensor.dtype not in FLOATS:
            raise _error(folder, tensor, f"is {tensor.dtype}; bf16, fp16 or fp32 is needed")
        module, wrapper = match["module"], match["wrapper"]
        if part := match["part"] or match["magnitude"]:
            parts.setdefault(module, {})[part] = tensor
        else:
            is_copy = wrapper == "original_module" or (
                len(tensor.shape) == 2
                and (wrapper == "base_layer" or not _inside_trained(settings, module))
            )
            (frozen if is_copy else trained)[f"{module}.{match['parameter']}"] = tensor
    if not parts and not trained:
        raise JaxconvError(f"{path} holds no adapter weights")
    updates = {
        module: _update(folder, settings, module, found, strength)
        for module, found in parts.items()
    }
    return Adapter(folder, revision, updates, trained, frozen, settings.tied)


def _inside_trained(settings: Settings, module: str) -> bool:
    steps = module.split(".")
    return any(settings.trained_whole(".".join(steps[: end + 1])) for end in range(len(steps)))


def _update(
    folder: Path, settings: Settings, module: str, parts: dict[str, Tensor], strength: float
) -> Update:
    embedding = "lora_embedding_A" in parts
    factors = ["lora_embedding_A", "lora_embedding_B"]
    if not embedding:
        factors = ["lora_A.weight", "lora_B.weight"]
    needed = factors + ["lora_magnitude_vector"] * settings.dora
    allowed = needed + ["lora_B.bias"] * (not embedding and not settings.dora)
    if absent := [part for part in needed if part not in parts]:
        raise _error(folder, next(iter(parts.values())), f"lacks its {absent[0]}")
    if extra := [part for part in parts if part not in allowed]:
        raise _error(folder, parts[extra[0]], f"has no place under its {CONFIG_FILE}")

    a, b = (parts[part] for part in factors)
    rank = settings.rank(module)
    shapes = {factors[0]: (rank, a.columns), factors[1]: (b.rows, rank)}
    for part, tensor in parts.items():
        if tensor.shape != shapes.get(part, (b.rows,)) or not tensor.size:
            problem = f"has shape {list(tensor.shape)}, which does not fit a rank of {rank:g}"
            raise _error(folder, tensor, problem)
    scale = strength * settings.scale(module)
    update = Update(a, b, scale, parts.get("lora_B.bias"), parts.get("lora_magnitude_vector"))
    if embedding:
        return replace(update, a=transposed(b), b=transposed(a), embedding=True)
    return update


def _error(folder: Path, tensor: Tensor, problem: str) -> JaxconvError:
    return JaxconvError(f"adapter {folder}: tensor {tensor.name} {problem}")
