"""Matching the tensors outside a language model to what its encoders use, with none left over."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, Norm
from jaxconv.model.adjusted import plus_one
from jaxconv.model.binding import Claims, plain_tensors
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.encoders.ops import Array, EncoderOps, Sweep, Weight
from jaxconv.model.encoders.parts import Context, Encoder, Parts
from jaxconv.model.encoders.talker import Talker, bind_talker
from jaxconv.model.model import Model, Modules, Origin, vector_values
from jaxconv.model.tensor import FilePlane, Tensor
from jaxconv.model.transposed import Transposed


@dataclass(frozen=True, kw_only=True)
class BoundEncoder(Modules):
    """Its weights are vectors and matrices. A kernel has a row for each output."""

    encoder: Encoder
    tables: Mapping[str, Tensor]
    kernels: Mapping[str, Sweep]
    """The matrices that span more than one pixel or sample."""


@dataclass(frozen=True)
class BoundParts:
    parts: Parts
    encoders: Sequence[BoundEncoder]
    talker: Talker | None


def bind_encoders(
    checkpoint: Checkpoint,
    model: Model,
    find: Callable[[str], int | None],
    encode: Callable[[str], list[int]],
) -> BoundParts:
    """`find` gives a token's id, and `encode` the ids of a text."""
    media = model.family.media
    assert media and media.encoders

    def embed(text: str) -> NDArray[np.float32]:
        rows = model.weights[EMBEDDING].take(encode(text))
        return vector_values(rows).reshape(rows.shape)

    context = Context(checkpoint.config, checkpoint.processing, model, find, embed)
    tensors = plain_tensors(checkpoint, model.family)
    try:
        parts: Parts = import_module(f"{__package__}.{media.encoders}").read(context)
        claims = Claims({name: tensor for name, tensor in tensors.items() if media.is_part(name)})
        encoders = [_Survey(claims).bind(encoder) for encoder in parts.encoders]
        talker = None if parts.talker is None else bind_talker(claims, parts.talker, model)
        claims.unused = {name: None for name in claims.unused if not re.match(parts.spare, name)}
        claims.refuse_unused()
    except JaxconvError as error:
        raise JaxconvError(f"{error}; --text-only converts the language model alone") from None
    return BoundParts(parts, encoders, talker)


class _Nothing:
    """An array that is not computed."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Self:
        return self

    __add__ = __mul__ = __matmul__ = __getitem__ = reshape = transpose = mean = take = __call__


_NOTHING: Array = _Nothing()


class _Survey(EncoderOps):
    """Runs an encoder only to learn which tensors it uses."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._weights: dict[str, Tensor] = {}
        self._biases: dict[str, Tensor] = {}
        self._tables: dict[str, Tensor] = {}
        self._kernels: dict[str, Sweep] = {}

    def bind(self, encoder: Encoder) -> BoundEncoder:
        encoder.forward(self, *[_NOTHING] * len(encoder.inputs))
        origins = {module: Origin(module) for module in self._weights}
        weights, biases, tables, kernels = self._weights, self._biases, self._tables, self._kernels
        return BoundEncoder(
            weights, biases, origins, encoder=encoder, tables=tables, kernels=kernels
        )

    def table(self, name: str, *shape: int) -> Array:
        self._tables[name] = self._claims.use(name, shape)
        return _NOTHING

    def product(self, x: Array, weight: Weight) -> Array:
        tensor = self._claims.use(weight.name, weight.shape)
        if weight.transposed:
            if not (tensor.dtype and isinstance(plane := tensor.planes[0], FilePlane)):
                raise JaxconvError(f"tensor {tensor.name} must be stored as plain floats")
            planes = (Transposed.of(plane, tensor.rows),)
            return self._keep(weight, Tensor(tensor.name, (tensor.columns, tensor.rows), planes))
        return self._keep(weight, replace(tensor, shape=(tensor.rows, tensor.columns)))

    def normalize(self, x: Array, gain: Weight | None, norm: Norm) -> Array:
        if gain is None:
            return _NOTHING
        tensor = self._claims.use(gain.name, gain.shape)
        return self._keep(gain, plus_one(tensor) if norm.plus_one else tensor)

    def convolve(self, x: Array, kernel: Weight, sweep: Sweep) -> Array:
        if max(kernel.shape[2:]) > 1:
            self._kernels[kernel.module] = sweep
        return self.product(x, kernel)

    def _keep(self, weight: Weight, tensor: Tensor) -> Array:
        self._weights[weight.module] = tensor
        if weight.bias:
            name = weight.name.removesuffix("weight") + "bias"
            self._biases[weight.module] = self._claims.use(name, (tensor.rows,))
        return _NOTHING

    def _nothing(self, *arguments: Any, **keywords: Any) -> Array:
        return _NOTHING

    constant = apply = filter = softmax = concat = pad = split = indices = floats = _nothing
