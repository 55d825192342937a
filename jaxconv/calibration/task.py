"""What a target asks of calibration."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxconv.families.architecture import EMBEDDING
from jaxconv.scheme import Scheme


@dataclass(frozen=True)
class Task:
    method: str
    schemes: Mapping[str, Scheme]
    """The matrices to quantize."""
    fixed: frozenset[str] = frozenset()
    """Those of them whose rows and columns must keep their scale."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """Further matrices, and the one of those that each is stored as."""

    @property
    def folds(self) -> bool:
        return self.method in ("awq", "gptq")

    @property
    def follows(self) -> bool:
        """Whether each layer is fitted to the output of the quantized layers before it."""
        return self.method == "gptq"

    def is_embedding(self, module: str) -> bool:
        """Such a head cannot make up for the layers' errors: that would change their input."""
        return self.copies.get(EMBEDDING) == module
