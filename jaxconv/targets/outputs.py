"""Recognizing an output, whichever its format and whoever wrote it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import user_path
from jaxconv.sources.gguf import is_gguf
from jaxconv.targets.ggmf.output import GgmfOutput
from jaxconv.targets.mnn.names import model_folder
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.onnx.names import GENAI_FILE, GRAPH_FILE
from jaxconv.targets.output import Output, Runnable


def open_output(path: str | Path) -> Output | None:
    """`path` may also be the file inside a folder that a conversion tells the user to load."""
    place = model_folder(path)
    if MnnFolder.is_at(place):
        from jaxconv.targets.mnn.output import MnnOutput

        return MnnOutput(place)
    if is_gguf(place):
        from jaxconv.targets.gguf.output import GgufOutput

        return GgufOutput(place)
    if GgmfOutput.is_at(place):
        return GgmfOutput(place)
    place = place.parent if place.name in (GRAPH_FILE, GENAI_FILE) and place.is_file() else place
    if (place / GRAPH_FILE).is_file() and not any(place.glob("*.safetensors")):
        from jaxconv.targets.onnx.output import OnnxOutput

        return OnnxOutput(place)
    if (place / "rank0.safetensors").is_file():
        from jaxconv.targets.trtllm.output import TrtllmOutput

        return TrtllmOutput(place)
    return None


def open_runnable(path: str | Path) -> Runnable:
    output = open_output(path)
    if not user_path(path).exists():
        raise JaxconvError(f"{path} is missing")
    if output is None:
        raise JaxconvError(f"{path} is not a converted model; `jaxconv convert` makes one")
    if not isinstance(output, Runnable):
        raise JaxconvError(f"{path} is {output.format}, and jaxconv runs only mnn, gguf and onnx")
    output.require_runtime()
    return output


def recorded_manifest(path: Path) -> dict[str, Any] | None:
    with suppress(JaxconvError):
        return output.manifest if (output := open_output(path)) else None
    return None
