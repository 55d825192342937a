"""From a quantizer's settings to the reader of its tensors."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxconv.model.tensor import Tensor
from jaxconv.sources.quantized.awq import awq_reader
from jaxconv.sources.quantized.compressed_tensors import compressed_tensors_reader
from jaxconv.sources.quantized.fp8 import fp8_reader
from jaxconv.sources.quantized.gptq import gptq_reader
from jaxconv.sources.quantized.parts import Parts, Reader
from jaxconv.sources.quantized.settings import CONFIG_KEY, Settings, find_settings

_METHODS: dict[str, Callable[[Settings], Reader]] = {
    "gptq": gptq_reader,
    "awq": awq_reader,
    "compressed-tensors": compressed_tensors_reader,
    "fp8": fp8_reader,
}
# These round activations and the cache as the model runs. The weights do not depend on them.
_ACTIVATION_GRIDS = tuple(
    f".{place}_{part}"
    for place in ("input", "output", "activation", "q", "k", "v", "kv")
    for part in ("scale", "zero_point")
)


def split_config(folder: Path, config: Mapping[str, Any]) -> tuple[dict[str, Any], Reader | None]:
    """The config of the model itself, and the reader of its quantized modules if it has any."""
    settings = find_settings(folder, config)
    reader = _METHODS[settings.choice("quant_method", _METHODS)](settings) if settings else None
    return {key: value for key, value in config.items() if key != CONFIG_KEY}, reader


def join_quantized(stored: Mapping[str, Tensor], reader: Reader) -> dict[str, Tensor]:
    """Parts that the reader leaves stay in the result, to be refused as unused."""
    tensors = {name: t for name, t in stored.items() if not name.endswith(_ACTIVATION_GRIDS)}
    names = (name.rpartition(".") for name in stored)
    modules = [module for module, _, part in names if part in reader.markers]
    for module in dict.fromkeys(modules):
        parts = Parts(module, tensors)
        weight = reader.read(parts)
        if parts.has("weight"):
            raise parts.error("weight", "is stored beside a quantized form of itself")
        tensors[weight.name] = weight
    return dict(sorted(tensors.items()))
