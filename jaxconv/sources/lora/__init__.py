"""PEFT LoRA adapters: reading them, and merging them into a checkpoint as it streams."""

from jaxconv.sources.lora.adapter import Adapter, Update
from jaxconv.sources.lora.locate import open_adapter
from jaxconv.sources.lora.merge import merge
from jaxconv.sources.lora.requests import Lora, Request, merge_recorded, open_requests

__all__ = [
    "Adapter",
    "Lora",
    "Request",
    "Update",
    "merge",
    "merge_recorded",
    "open_adapter",
    "open_requests",
]
