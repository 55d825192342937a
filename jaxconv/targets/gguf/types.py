"""GGML's tensor types as schemes, and the encoders that write them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from jaxconv.engine.floats import FloatEncoder
from jaxconv.engine.plan import Encoder
from jaxconv.model.rounded import KEEP, grid_of, round_blocks
from jaxconv.model.tensor import Floats, Tensor
from jaxconv.scheme import Scheme
from jaxconv.sources.gguf.tensors import BLOCK_TYPES, FLOAT_TYPES, BlockType

if TYPE_CHECKING:
    from jaxconv.engine.plan import Encoded
    from jaxconv_kernels.quantized import Weights

_BLOCKS = {kind.name: kind for kind in BLOCK_TYPES.values()}
SCHEMES = {"F32": Scheme(32), "F16": Scheme(16), "BF16": Scheme(16, bfloat=True)} | {
    name: replace(kind.scheme, scale_bits=16, grid="nested" if name.endswith("K") else "ggml")
    for name, kind in _BLOCKS.items()
}
NAMES = {scheme: name for name, scheme in SCHEMES.items()}
NUMBERS = {kind.name: number for number, kind in BLOCK_TYPES.items()} | {
    name: number
    for number, dtype in FLOAT_TYPES.items()
    for name, scheme in SCHEMES.items()
    if scheme.is_float and scheme.float_type == dtype
}


def block_length(name: str) -> int:
    return _BLOCKS[name].span if name in _BLOCKS else 1


def own_type(tensor: Tensor) -> str | None:
    """The block type in which a GGUF source stores the tensor."""
    return tensor.decoder.name if isinstance(tensor.decoder, BlockType) else None


def encoding(tensor: Tensor, scheme: Scheme, method: str) -> tuple[Tensor, Encoder]:
    if scheme.is_float:
        return tensor, FloatEncoder(scheme.float_type)
    kind = _BLOCKS[NAMES[scheme]]
    if method == KEEP and own_type(tensor) == kind.name:
        return replace(tensor, decoder=Floats(kind.span)), _Copier(kind)
    return tensor, _BlockEncoder(kind, method)


@dataclass(frozen=True)
class _Copier:
    """Takes blocks that are still in their type."""

    kind: BlockType

    @property
    def span(self) -> int:
        return self.kind.span

    def sizes(self, weights: int) -> tuple[int, ...]:
        return (weights // self.kind.span * self.kind.size,)

    def __call__(self, weights: "Weights") -> "Encoded":
        from jaxconv_kernels.faults import float_faults
        from jaxconv_kernels.quantized import Quantized

        assert not isinstance(weights, Quantized)
        decoded = self.kind(weights)
        assert isinstance(decoded, Quantized)
        numbers = decoded.scale if decoded.offset is None else decoded.offset
        return (weights,), float_faults(numbers, "float32")


@dataclass(frozen=True)
class _BlockEncoder(_Copier):
    method: str

    def __call__(self, weights: "Weights") -> "Encoded":
        import jax.numpy as jnp

        from jaxconv_kernels.faults import float_faults
        from jaxconv_kernels.ggml_encoding import encode

        scheme = SCHEMES[self.kind.name]
        result = round_blocks(weights, scheme, self.span, self.method)
        data, numbers = encode(self.kind.name, result, grid_of(scheme, self.span))
        return (data,), float_faults(jnp.concatenate(numbers), "float16")
