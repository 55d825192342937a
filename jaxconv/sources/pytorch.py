"""`pytorch_model.bin` files. PyTorch says where each tensor lies, and the engine streams it."""

import pickle
import struct
import zipfile
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError, install_advice
from jaxconv.files import refuse_lfs_pointer
from jaxconv.model.tensor import Tensor
from jaxconv.sources.safetensors import check_tensor_count


def load_pickle(path: Path, *, mmap: bool) -> Any:
    try:
        import torch
    except ImportError:
        raise JaxconvError(f"{path} needs PyTorch: {install_advice('torch')}") from None

    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except pickle.UnpicklingError:
        raise JaxconvError(
            f"{path} holds more than weights, and loading it could run code"
        ) from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise JaxconvError(f"{path} is damaged: {error}") from None


def read_pytorch(path: Path) -> dict[str, Tensor]:
    offsets, state = _storage_offsets(path), load_pickle(path, mmap=True)
    import torch

    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise JaxconvError(f"{path} is not a dictionary of tensors")
    check_tensor_count(path, len(state))

    # The file is mapped whole, so the lowest address is that of its first storage. Reading through
    # the map instead would keep the entire model resident.
    filled = {str(name): tensor for name, tensor in state.items() if tensor.numel()}
    addresses = {tensor.untyped_storage().data_ptr() for tensor in filled.values()}
    base = min(addresses, default=0) - min(offsets, default=0)
    if not {address - base for address in addresses} <= offsets:
        raise JaxconvError(f"{path} has a layout that cannot be streamed; save it as safetensors")
    return {name: _tensor(path, name, tensor, base) for name, tensor in filled.items()}


def _tensor(path: Path, name: str, tensor: Any, base: int) -> Tensor:
    if not tensor.is_contiguous():
        raise JaxconvError(
            f"{path}: tensor {name} is not contiguous; save the model as safetensors"
        )
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Tensor.stored(name, tensor.shape, dtype, path, tensor.data_ptr() - base)


def _storage_offsets(path: Path) -> set[int]:
    with path.open("rb") as file:
        refuse_lfs_pointer(path, file.read(64))
        try:
            entries = zipfile.ZipFile(file).infolist()
        except zipfile.BadZipFile:
            raise JaxconvError(f"{path} is cut off, or older than PyTorch 1.6's format") from None
        offsets = set()
        for entry in entries:
            if entry.filename.split("/")[1:-1] == ["data"] and entry.file_size:
                if entry.compress_type != zipfile.ZIP_STORED:
                    raise JaxconvError(f"{path} was compressed; save the model as safetensors")
                file.seek(entry.header_offset + 26)  # the lengths of its name and its padding
                offsets.add(entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4))))
        return offsets
