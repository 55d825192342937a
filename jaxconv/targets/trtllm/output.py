"""A checkpoint folder that exists."""

from collections.abc import Iterator

from jaxconv.families.config import Config
from jaxconv.files import read_settings
from jaxconv.model.tensor import FilePlane
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.sources.safetensors import read_safetensors
from jaxconv.targets.output import Output
from jaxconv.targets.trtllm.layout import CONFIG_FILE, label, rank_file


class TrtllmOutput(Output):
    format = "trtllm"

    def tensors(self) -> list[TensorInfo]:
        config = Config(read_settings(self.path / CONFIG_FILE))
        ranks = Config(config.table("mapping"), scope="mapping.").size("world_size", 1)
        bits = {"W4A16": 4, "W8A16": 8}.get(str(config.table("quantization").get("quant_algo")))
        return [info for rank in range(ranks) for info in self._list(rank_file(rank), bits)]

    def _list(self, file: str, bits: int | None) -> Iterator[TensorInfo]:
        stored = read_safetensors(self.path / file)
        for name, tensor in stored.items():
            plane, module = tensor.planes[0], name.rpartition(".")[0]
            assert isinstance(plane, FilePlane)
            scale = stored.get(f"{module}.per_channel_scale") if bits else None
            if bits and scale and name.endswith(".weight"):
                shape, size = (scale.rows, tensor.rows), tensor.nbytes + scale.nbytes
                yield TensorInfo(name, shape, label(Scheme(bits)), size, file, plane.offset)
            elif tensor is not scale:
                yield TensorInfo(name, tensor.shape, plane.dtype, tensor.nbytes, file, plane.offset)
