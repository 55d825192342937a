"""Everything that a conversion will write, and where, decided before it starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from jaxconv.model.tensor import Tensor
from jaxconv.reports import TensorInfo

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights

    Encoded = tuple[tuple[jax.Array, ...], tuple[jax.Array, jax.Array]]


class Encoder(Protocol):
    """Turns weights into a target's bytes inside a kernel. Equal encoders share a compilation."""

    @property
    def span(self) -> int:
        """How many neighbouring weights encode together. It divides the tensor's row length."""

    def sizes(self, weights: int) -> tuple[int, ...]:
        """The bytes that this many weights take in each output stream."""

    def __call__(self, weights: "Weights") -> "Encoded":
        """The streams, and two flags: the source is not finite; a result overflows its type."""


@dataclass(frozen=True)
class Job:
    """One matrix, streamed through a kernel. Each stream has a file and an offset."""

    module: str
    tensor: Tensor
    encoder: Encoder
    places: tuple[tuple[str, int], ...]


Overflow = tuple[str, str]
"""The module and the file of a job whose results are too large for their type."""


@dataclass(frozen=True)
class Piece:
    """A few bytes that need no kernel, made when they are written."""

    file: str
    offset: int
    render: Callable[[], bytes]


@dataclass(frozen=True)
class Plan:
    sizes: Mapping[str, int]
    """The files that jobs and pieces fill."""
    jobs: Sequence[Job]
    pieces: Sequence[Piece]
    documents: Mapping[str, Callable[[], bytes]]
    """Whole files beside those."""
    entry: str
    """The file that a runtime is given. If it is a document, it is written last."""
    tensors: Sequence[TensorInfo]
    notes: Sequence[str]
    """Safe choices made on the user's behalf."""
    copies: Mapping[str, Path] = field(default_factory=dict)
    """Files that are taken over from the source as they are."""

    @property
    def files(self) -> list[str]:
        return sorted([*self.sizes, *self.documents, *self.copies])

    def joined(self, others: Sequence["Plan"]) -> "Plan":
        """The others write files of their own."""
        plans = (self, *others)
        return replace(
            self,
            sizes={file: size for plan in plans for file, size in plan.sizes.items()},
            jobs=[job for plan in plans for job in plan.jobs],
            pieces=[piece for plan in plans for piece in plan.pieces],
            documents={file: make for plan in plans for file, make in plan.documents.items()},
            tensors=[tensor for plan in plans for tensor in plan.tensors],
            notes=list(dict.fromkeys(note for plan in plans for note in plan.notes)),
        )
