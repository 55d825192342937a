"""Model folders that are already quantized: each module's parts become one lazy weight."""

from jaxconv.sources.quantized.methods import join_quantized, split_config
from jaxconv.sources.quantized.settings import QUANTIZATION_FILES

__all__ = ["QUANTIZATION_FILES", "join_quantized", "split_config"]
