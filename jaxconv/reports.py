"""What the commands return. `--json` prints the same fields."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

MAX_REPLY_TOKENS = 512
"""In a chat, unless another limit is given."""


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    scheme: str
    size: int
    """In bytes."""
    file: str | None = None
    offset: int | None = None


@dataclass(frozen=True)
class Inspection:
    path: Path
    format: str
    size: int
    """Bytes in the tensors."""
    bits_per_weight: float
    tensors: Sequence[TensorInfo]
    manifest: dict[str, Any] | None = None
    """The contents of `jaxconv.json`, for an output of ours."""


@dataclass(frozen=True)
class Conversion:
    output: Path
    load: Path
    """The file to give the runtime."""
    size: int
    """Bytes written. A dry run counts the weight files alone."""
    bits_per_weight: float
    seconds: float
    dry_run: bool
    notes: Sequence[str]
    tensors: Sequence[TensorInfo]


Status = Literal["converted", "up to date", "planned", "failed"]


@dataclass(frozen=True)
class JobResult:
    number: int
    """Counting from 1."""
    source: str
    output: str
    status: Status
    error: str | None = None
    size: int | None = None
    """This and the rest are those of its `Conversion`, if it had one."""
    bits_per_weight: float | None = None
    seconds: float | None = None
    """Jobs that share a source are converted together, and each gives the time of all."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Batch:
    passed: bool
    seconds: float
    jobs: Sequence[JobResult]


@dataclass(frozen=True)
class Check:
    passed: bool
    detail: str


@dataclass(frozen=True)
class Loss:
    """What the stored weights lose against the source's, both computed in float32."""

    tokens: int
    kl: float
    kl_interval: tuple[float, float]
    """95%, from a bootstrap over runs of tokens."""
    top1_agreement: float
    perplexity: float
    source_perplexity: float


@dataclass(frozen=True)
class Verification:
    output: Path
    passed: bool
    tokenization: Check
    conversion: Check
    """The stored weights are the source's, rounded, and the runtime computes what they give."""
    loss: Loss | None
    """Absent if the stored weights are not the source's."""


@dataclass(frozen=True)
class SchemeResult:
    scheme: str
    size: int
    """Bytes in the weight files."""
    bits_per_weight: float
    seconds: float
    """To calibrate and quantize, without writing."""
    weight_error: float
    """Root mean square over the linear layers, relative to that of their weights."""
    tensor_errors: Mapping[str, float]
    loss: Loss
    notes: Sequence[str]
    command: str
    frontier: bool = False
    """Whether no other scheme is as small and as good."""


@dataclass(frozen=True)
class Comparison:
    source: str
    schemes: Sequence[SchemeResult]


def bits_per_weight(tensors: Sequence[TensorInfo]) -> float:
    """Over all stored tensors, with their scales and headers."""
    weights = sum(math.prod(tensor.shape) for tensor in tensors)
    return 8 * sum(tensor.size for tensor in tensors) / max(weights, 1)


def counted(items: Sized, noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def size_text(size: float) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"
