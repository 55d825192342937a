"""What a format provides for reading. `jaxconv.targets.NAME.output` defines each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.manifest import read_manifest
from jaxconv.model.model import Model, Modules
from jaxconv.model.tensor import Tensor
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme

Messages = Sequence[Mapping[str, str]]


class RuntimeFailure(JaxconvError):
    pass


@dataclass(frozen=True)
class Stored:
    scheme: Scheme
    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class Questions:
    steps: Sequence[Sequence[int]] = ()
    """Tokens to feed, in these portions."""
    texts: Sequence[str] = ()
    chats: Sequence[Messages] = ()
    stop_ids: Sequence[int] = ()


@dataclass(frozen=True)
class Answers:
    logits: NDArray[np.float32]
    """A row for each token fed. A runtime that gives only some leaves the others masked as NaN."""
    text_ids: list[list[int]]
    prompts: list[str]
    prompt_ids: list[list[int]]
    stops: list[bool]


class Speaker(Protocol):
    def reply(self, messages: Messages, limit: int) -> Iterator[str]: ...


@dataclass
class Output(ABC):
    path: Path
    format: ClassVar[str]

    @cached_property
    def manifest(self) -> dict[str, Any] | None:
        """None if jaxconv did not write it."""
        return read_manifest(self.path)

    @abstractmethod
    def tensors(self) -> list[TensorInfo]:
        """From its headers."""


class Runnable(Output):
    """An output whose runtime jaxconv can drive."""

    runtime: ClassVar[str]
    has_exact_mode: ClassVar[bool] = True
    """Whether the runtime can be made to compute in plain float32."""
    gives_all_logits: ClassVar[bool] = True
    reorders_inputs: ClassVar[bool] = True
    """Whether its graph can, for a matrix whose columns are stored in another order."""
    tolerance: ClassVar[float]
    """For its logits as configured, with activations rounded in the runtime's way."""

    @property
    def context(self) -> int | None:
        """The most tokens for which it is the source's model, if it is cut short."""
        return None

    @abstractmethod
    def require_runtime(self) -> None: ...

    @abstractmethod
    def contents(self, model: Modules) -> Mapping[str, Stored]:
        """By module, in the decoder's row order. A tied embedding may be there only as the head."""

    def check_settings(self, model: Model) -> None:
        """Raise for any that is wrong in a way that a short text would not show."""

    @abstractmethod
    def ask(self, questions: Questions, *, exact: bool = False) -> Answers:
        """Raises `RuntimeFailure` if the runtime fails."""

    @abstractmethod
    def speaker(self, *, greedy: bool) -> Speaker: ...
