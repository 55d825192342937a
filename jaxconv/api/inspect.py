"""`jaxconv.inspect`."""

from pathlib import Path

from jaxconv.errors import explaining_os_errors
from jaxconv.manifest import read_manifest
from jaxconv.reports import Inspection, TensorInfo, bits_per_weight
from jaxconv.sources.gguf import is_gguf
from jaxconv.sources.locate import open_checkpoint
from jaxconv.sources.safetensors import read_safetensors
from jaxconv.targets.mnn.reader import MnnFolder, model_folder


@explaining_os_errors()
def inspect(path: str | Path) -> Inspection:
    """List the tensors of a source or an output. Only headers are read."""
    place, manifest = model_folder(path), None
    if MnnFolder.is_at(place):
        kind, manifest = "mnn", read_manifest(place)
        # Several operators can read one record.
        records: dict[object, TensorInfo] = {}
        for found in MnnFolder.open(place).contents():
            records.setdefault((found.info.file, found.info.offset), found.info)
        tensors = list(records.values())
    else:
        if place.is_file() and not is_gguf(place):
            stored = read_safetensors(place)
        else:
            checkpoint = open_checkpoint(path)
            place, stored = checkpoint.folder, dict(checkpoint.tensors)
        kind = "checkpoint"
        tensors = [
            TensorInfo(t.name, t.shape, str(t.scheme or t.dtype), t.nbytes) for t in stored.values()
        ]
    size = sum(tensor.size for tensor in tensors)
    return Inspection(place, kind, size, bits_per_weight(tensors), tensors, manifest)
