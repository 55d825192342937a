"""`jaxconv.inspect`."""

from pathlib import Path

from jaxconv.errors import explaining_os_errors
from jaxconv.reports import Inspection, TensorInfo, bits_per_weight
from jaxconv.sources.gguf import is_gguf, is_gguf_source
from jaxconv.sources.locate import open_checkpoint
from jaxconv.sources.safetensors import read_safetensors
from jaxconv.targets.mnn.names import model_folder
from jaxconv.targets.outputs import open_output


@explaining_os_errors()
def inspect(path: str | Path) -> Inspection:
    """List the tensors of a source or an output. Only headers are read."""
    place, output, manifest = model_folder(path), open_output(path), None
    # Somebody else's GGUF file is shown as a conversion would see it, if one can.
    if output and (output.manifest or not is_gguf_source(place)):
        place, kind, tensors, manifest = (
            output.path,
            output.format,
            output.tensors(),
            output.manifest,
        )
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
