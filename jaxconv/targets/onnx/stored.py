"""Finding the tensors of an ONNX model in its external data."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import DecodeError

from jaxconv.errors import JaxconvError
from jaxconv.files import read_bytes
from jaxconv.model.tensor import FilePlane, Tensor
from jaxconv.scheme import Scheme
from jaxconv.targets.onnx.names import AS_ROWS, GATHER, MATMUL, SCALES, WEIGHT, ZERO_POINTS

if TYPE_CHECKING:
    import jax

    from jaxconv_kernels.quantized import Weights


def read_graph(path: Path) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(read_bytes(path))
    except DecodeError:
        raise JaxconvError(f"{path} is cut off, or is not an ONNX model") from None
    return model


def external_tensors(path: Path) -> dict[str, Tensor]:
    """By name, with the parts of each quantized matrix joined."""
    graph = read_graph(path).graph
    try:
        stored = {t.name: _tensor(path.parent, t) for t in graph.initializer if t.external_data}
        for node in graph.node:
            if node.op_type in (MATMUL, GATHER):
                _join(node, stored)
        return {name: tensor for name, tensor in stored.items() if not name.endswith(AS_ROWS)}
    # A name that is not UTF-8 comes as bytes.
    except (KeyError, ValueError, IndexError, TypeError, ZeroDivisionError):
        raise JaxconvError(f"{path} is damaged, or names its tensors in a way of its own") from None


def _tensor(folder: Path, proto: onnx.TensorProto) -> Tensor:
    where = {entry.key: entry.value for entry in proto.external_data}
    path, offset = folder / Path(where["location"]).name, int(where.get("offset", 0))
    dtype = onnx.helper.tensor_dtype_to_np_dtype(proto.data_type).name
    tensor = Tensor.stored(proto.name, proto.dims, dtype, path, offset)
    if path.stat().st_size < offset + tensor.nbytes:
        raise JaxconvError(f"{path} is cut off: it ends before tensor {proto.name} does")
    return tensor


def _join(node: onnx.NodeProto, stored: dict[str, Tensor]) -> None:
    name = node.input[node.op_type == MATMUL]
    module = name.removesuffix(AS_ROWS).removesuffix(WEIGHT)
    if module + SCALES not in stored:
        return  # joined already, or another exporter's
    numbers = {attribute.name: attribute.i for attribute in node.attribute}
    codes, scales = stored[name], stored.pop(module + SCALES)
    zeros = stored.pop(module + ZERO_POINTS, None)
    bits, block, plane = numbers["bits"], numbers["block_size"], scales.planes[0]
    assert isinstance(plane, FilePlane)
    scheme = Scheme(bits, block, zeros is None, 8 * scales.nbytes // scales.size, "zero point")
    planes = (*codes.planes, plane, *(zeros.planes if zeros else ()))
    shape = (codes.rows, scales.columns * block)
    decoder = _Blocks(bits, shape[1])
    stored[module + WEIGHT] = Tensor(module, shape, planes, decoder, scheme=scheme, has_codes=True)


@dataclass(frozen=True)
class _Blocks:
    bits: int
    span: int

    def __call__(self, *planes: "jax.Array") -> "Weights":
        from jaxconv_kernels.scaling import around_zeros
        from jaxconv_kernels.words import unpack_rows

        codes, scale, *packed = planes
        zeros = unpack_rows(packed[0], self.bits)[:, : scale.shape[1]] if packed else None
        return around_zeros(unpack_rows(codes, self.bits), scale, zeros, self.bits)
