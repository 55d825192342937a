"""A source with everything that a target needs of it."""

from dataclasses import dataclass
from pathlib import Path

from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.sources.tokenizer import Tokenizer


@dataclass(frozen=True)
class CheckpointSource:
    checkpoint: Checkpoint
    model: Model
    tokenizer: Tokenizer
    tokenizer_folder: Path | None
    """Where a tokenizer library can read the same tokenizer, if anywhere."""
