"""An MNN folder that exists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import KEY_NORM, QUERY_NORM
from jaxconv.model.model import Model, Modules
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.targets.mnn.config import model_config
from jaxconv.targets.mnn.mutual import MARK
from jaxconv.targets.mnn.names import PICTURE_KEY, VISUAL
from jaxconv.targets.mnn.probe import probe, probe_graph
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.mnn.runtime import EXACT, Runtime, require_runtime
from jaxconv.targets.output import Answers, Questions, Runnable, Stored


@dataclass
class MnnOutput(Runnable):
    adapter: str | None = None
    """The graph of a split adapter that answers in place of the base."""

    format, runtime = "mnn", "MNN"
    tolerance = 0.4  # only catches garbage: it rounds each token's activations with one scale

    @cached_property
    def folder(self) -> MnnFolder:
        return MnnFolder.open(self.path)

    @property
    def _is_ours(self) -> bool:
        return PICTURE_KEY in self.folder.settings

    def tensors(self) -> list[TensorInfo]:
        records: dict[object, TensorInfo] = {}  # several operators can read one
        # Another exporter's encoders may be in forms that we do not read.
        encoders = map(self.folder.encoder_tensors, self.folder.encoders if self._is_ours else ())
        for info in chain((found.info for found in self.folder.contents()), *encoders):
            records.setdefault((info.file, info.offset), info)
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
        return {each.info.name: each for each in found} | in_graph

    def check_settings(self, model: Model) -> None:
        self.expect_settings(model_config(model.architecture))

    def expect_settings(self, settings: Mapping[str, Any]) -> None:
        for key, value in settings.items():
            if (actual := self.folder.settings.get(key)) != value:
                raise JaxconvError(f"`{key}` is {actual!r}, and should be {value!r}")

    def encoder_contents(self, name: str) -> Mapping[str, Stored]:
        return {each.info.name: each for each in self.folder.encoder_contents(name)}

    def run_encoder(
        self, name: str, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str]
    ) -> list[NDArray[np.float32]]:
        results = probe_graph(self.path / f"{name}.mnn", inputs, outputs)
        if name == VISUAL and self.folder.settings[PICTURE_KEY].get("marked"):
            results[0][..., 0] -= MARK
        return results

    def ask(self, questions: Questions, *, exact: bool = False) -> Answers:
        return probe(self.path, EXACT if exact else {"all_logits": True}, questions, self.adapter)

    def speaker(self, *, greedy: bool) -> Runtime:
        self.tensors()  # the runtime crashes on files that are cut off
        return Runtime(self.path, {"sampler_type": "greedy"} if greedy else None)
