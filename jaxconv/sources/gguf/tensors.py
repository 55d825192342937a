"""GGML's tensor types, as lazy tensors."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxconv.errors import JaxconvError
from jaxconv.model.tensor import FilePlane, Tensor
from jaxconv.scheme import Scheme
from jaxconv.sources.gguf.header import Entry, Header

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights


@dataclass(frozen=True)
class BlockType:
    """Stores `span` weights in `size` bytes."""

    name: str
    span: int
    size: int
    scheme: Scheme

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.ggml_decoding import decode

        return decode(self.name, planes[0], self.size)


FLOAT_TYPES = {0: "float32", 1: "float16", 30: "bfloat16"}
# Products and sums of fp16 numbers need fp32, so only a lone scale stays narrow.
BLOCK_TYPES = {
    2: BlockType("Q4_0", 32, 18, Scheme(4, 32, True, 16)),
    3: BlockType("Q4_1", 32, 20, Scheme(4, 32, False, 32)),
    6: BlockType("Q5_0", 32, 22, Scheme(5, 32, True, 16)),
    7: BlockType("Q5_1", 32, 24, Scheme(5, 32, False, 32)),
    8: BlockType("Q8_0", 32, 34, Scheme(8, 32, True, 16)),
    10: BlockType("Q2_K", 256, 84, Scheme(2, 16, False, 32)),
    11: BlockType("Q3_K", 256, 110, Scheme(3, 16, True, 32)),
    12: BlockType("Q4_K", 256, 144, Scheme(4, 32, False, 32)),
    13: BlockType("Q5_K", 256, 176, Scheme(5, 32, False, 32)),
    14: BlockType("Q6_K", 256, 210, Scheme(6, 16, True, 32)),
}
_OTHER_TYPES = {
    9: "Q8_1",
    **dict(enumerate(("Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S"), 15)),
    **dict(enumerate(("IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M"), 22)),
    **dict(enumerate(("TQ1_0", "TQ2_0"), 34)),
    **dict(enumerate(("MXFP4", "NVFP4", "Q1_0", "Q2_0", "F8_E4M3"), 39)),
}


def stored_tensors(header: Header) -> list[Tensor]:
    """Under the file's own names. A stack of matrices is one matrix, with all their rows."""
    tensors, end = [], 0
    for entry in sorted(header.entries, key=lambda entry: entry.offset):
        if entry.offset < end:
            raise JaxconvError(f"{header.path}: tensor {entry.name} overlaps another")
        tensors.append(_tensor(header, entry))
        end = entry.offset + tensors[-1].nbytes
    size, needed = header.path.stat().st_size, header.data_start + end
    if tensors and size < needed:
        raise JaxconvError(f"{header.path} is cut off: it has {size:,} of {needed:,} bytes")
    return tensors


def _tensor(header: Header, entry: Entry) -> Tensor:
    path, offset, columns = header.path, header.data_start + entry.offset, entry.shape[-1]
    shape = (math.prod(entry.shape[:-1]), columns) if len(entry.shape) > 1 else entry.shape
    if 0 in shape:
        raise JaxconvError(f"{path}: tensor {entry.name} is empty")
    if entry.type in FLOAT_TYPES:
        return Tensor.stored(entry.name, shape, FLOAT_TYPES[entry.type], path, offset)
    if entry.type not in BLOCK_TYPES:
        known = ", ".join(kind.name for kind in BLOCK_TYPES.values())
        raise JaxconvError(
            f"{path}: tensor {entry.name} has the type {_OTHER_TYPES.get(entry.type, entry.type)}; "
            f"the supported ones are F32, F16, BF16, {known}"
        )
    kind = BLOCK_TYPES[entry.type]
    if len(shape) == 1 or columns % kind.span:
        raise JaxconvError(f"{path}: tensor {entry.name} is no matrix of whole {kind.name} blocks")
    plane = FilePlane(path, offset, "uint16", columns // kind.span * kind.size // 2)
    return Tensor(entry.name, shape, (plane,), kind, scheme=kind.scheme, has_codes=True)
