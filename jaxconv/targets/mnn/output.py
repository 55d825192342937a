"""An MNN folder that exists."""

from collections.abc import Mapping
from functools import cached_property

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import KEY_NORM, QUERY_NORM
from jaxconv.model.model import Model, Modules
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.targets.mnn.config import model_config
from jaxconv.targets.mnn.probe import probe
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.mnn.runtime import EXACT, Runtime, require_runtime
from jaxconv.targets.output import Answers, Questions, Runnable, Stored


class MnnOutput(Runnable):
    format, runtime = "mnn", "MNN"
    tolerance = 0.4  # only catches garbage: it rounds each token's activations with one scale

    @cached_property
    def folder(self) -> MnnFolder:
        return MnnFolder.open(self.path)

    def tensors(self) -> list[TensorInfo]:
        records: dict[object, TensorInfo] = {}  # several operators can read one
        for found in self.folder.contents():
            records.setdefault((found.info.file, found.info.offset), found.info)
        return list(records.values())

    def require_runtime(self) -> None:
        require_runtime()

    def contents(self, model: Modules) -> Mapping[str, Stored]:
        # These are in the graph, so the logits check them.
        in_graph = {
            module: Stored(Scheme(32), tensor, model.biases.get(module))
            for module, tensor in model.weights.items()
            if module.endswith((QUERY_NORM, KEY_NORM))
        }
        found = self.folder.contents()
        return {f.info.name: Stored(f.scheme, f.weight, f.bias) for f in found} | in_graph

    def check_settings(self, model: Model) -> None:
        for key, value in model_config(model.architecture).items():
            if (actual := self.folder.settings.get(key)) != value:
                raise JaxconvError(f"`{key}` is {actual!r}, and should be {value!r}")

    def ask(self, questions: Questions, *, exact: bool = False) -> Answers:
        return probe(self.path, EXACT if exact else {"all_logits": True}, questions)

    def speaker(self, *, greedy: bool) -> Runtime:
        self.tensors()  # the runtime crashes on files that are cut off
        return Runtime(self.path, {"sampler_type": "greedy"} if greedy else None)
