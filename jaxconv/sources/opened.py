"""A source with everything that a target needs of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.sources.tokenizer import Tokenizer

if TYPE_CHECKING:
    from jaxconv.model.encoders.binding import BoundParts


@dataclass(frozen=True)
class CheckpointSource:
    checkpoint: Checkpoint
    model: Model
    tokenizer: Tokenizer
    tokenizer_folder: Path | None
    """Where a tokenizer library can read the same tokenizer, if anywhere."""

    def bind_encoders(self) -> "BoundParts":
        from jaxconv.model.encoders.binding import bind_encoders

        def encode(text: str) -> list[int]:
            from jaxconv.sources.tokenizer.encoding import TextEncoder  # slow to import

            return TextEncoder(self.tokenizer).encode(text)[len(self.tokenizer.prefix_ids) :]

        return bind_encoders(self.checkpoint, self.model, self.tokenizer.find, encode)
