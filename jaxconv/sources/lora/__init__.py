"""PEFT LoRA adapters: reading them, and merging them into a checkpoint as it streams."""

from jaxconv.sources.lora.adapter import Adapter, Update
from jaxconv.sources.lora.locate import open_adapter
from jaxconv.sources.lora.merge import merge
from jaxconv.sources.lora.requests import Lora, Request, open_requests, recorded_adapters

__all__ = [
    "Adapter",
    "Lora",
    "Request",
    "Update",
    "merge",
    "open_adapter",
    "open_requests",
    "recorded_adapters",
]
