"""Safetensors headers. The format's own library gives no file offsets, which streaming needs."""

import json
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import MAX_TEXT_BYTES, refuse_lfs_pointer
from jaxconv.model.tensor import Tensor

MAX_TENSORS = 500_000

DTYPES = {
    "BF16": "bfloat16",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read_safetensors(path: Path) -> dict[str, Tensor]:
    header, data_start = _read_header(path)
    header.pop("__metadata__", None)
    check_tensor_count(path, len(header))
    tensors = {name: _tensor(path, name, entry, data_start) for name, entry in header.items()}

    end = 0
    for (start, stop), name in sorted((header[name]["data_offsets"], name) for name in tensors):
        if start < end:
            raise JaxconvError(f"{path}: tensor {name} overlaps another")
        end = stop
    size = path.stat().st_size
    if size < data_start + end:
        raise JaxconvError(f"{path} is cut off: it has {size:,} of {data_start + end:,} bytes")
    return tensors


def check_tensor_count(path: Path, count: int) -> None:
    if count > MAX_TENSORS:
        raise JaxconvError(f"{path} lists {count:,} tensors; the limit is {MAX_TENSORS:,}")


def _read_header(path: Path) -> tuple[dict[str, Any], int]:
    with path.open("rb") as file:
        start = file.read(64)
        refuse_lfs_pointer(path, start)
        if start[8:9] != b"{":
            problem = "is cut off" if len(start) < 9 else "is not a safetensors file"
            raise JaxconvError(f"{path} {problem}")
        length = int.from_bytes(start[:8], "little")
        if length > MAX_TEXT_BYTES:
            raise JaxconvError(f"{path} has a header over the limit of {MAX_TEXT_BYTES >> 20} MiB")
        file.seek(8)
        text = file.read(length)
    if len(text) < length:
        raise JaxconvError(f"{path} is cut off inside its header")
    try:
        return json.loads(text), 8 + length
    except (ValueError, RecursionError) as error:
        raise JaxconvError(f"{path} has a damaged header: {error}") from None


def _tensor(path: Path, name: str, entry: Any, data_start: int) -> Tensor:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [int(start), int(stop)]}:
            if dtype not in DTYPES:
                raise JaxconvError(f"{path}: tensor {name} has the unsupported type {dtype}")
            if all(type(number) is int and number >= 0 for number in (start, *shape)):
                tensor = Tensor.stored(name, shape, DTYPES[dtype], path, data_start + start)
                if tensor.nbytes == stop - start:
                    return tensor
    raise JaxconvError(f"{path} has a damaged header entry for tensor {name}")
