"""What every source yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxconv.model.tensor import Tensor


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: Mapping[str, Any]
    tensors: Mapping[str, Tensor]
    generation: Mapping[str, Any]
    """The maker's sampling settings."""
    revision: str | None = None
    """The commit, for a model from the hub."""
    processing: Mapping[str, Any] = field(default_factory=dict)
    """The settings of the maker's image processor."""
