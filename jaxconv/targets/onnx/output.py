"""An ONNX folder that exists."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.model.model import Modules, Origin
from jaxconv.model.tensor import FilePlane, Tensor
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.targets.onnx.names import BIAS, GENAI_FILE, GRAPH_FILE, WEIGHT
from jaxconv.targets.onnx.runtime import (
    GenaiModel,
    GenaiTokenizer,
    TextEncoder,
    require_runtime,
    run_steps,
)
from jaxconv.targets.onnx.stored import external_tensors
from jaxconv.targets.output import Answers, Questions, Runnable, Stored


class OnnxOutput(Runnable):
    format, runtime = "onnx", "ONNX Runtime"
    tolerance = 0.15

    def tensors(self) -> list[TensorInfo]:
        infos = []
        for name, tensor in external_tensors(self.path / GRAPH_FILE).items():
            plane, label = tensor.planes[0], str(tensor.scheme or tensor.dtype)
            assert isinstance(plane, FilePlane)
            place = (plane.path.name, plane.offset)
            infos.append(
                TensorInfo(name.removesuffix(WEIGHT), tensor.shape, label, tensor.nbytes, *place)
            )
        return sorted(infos, key=lambda info: (info.file, info.offset))

    def require_runtime(self) -> None:
        require_runtime()

    def contents(self, model: Modules) -> Mapping[str, Stored]:
        stored, result = external_tensors(self.path / GRAPH_FILE), {}
        earlier: dict[Origin, Tensor] = {}  # a layer that runs twice is stored once
        for module in model.weights:
            if weight := stored.get(module + WEIGHT) or earlier.get(model.origins[module]):
                earlier.setdefault(model.origins[module], weight)
                scheme = weight.scheme or Scheme(8 * weight.nbytes // weight.size)
                result[module] = Stored(
                    scheme, replace(weight, name=module), stored.get(module + BIAS)
                )
        return result

    def ask(self, questions: Questions, *, exact: bool = False) -> Answers:
        logits = np.empty(0, np.float32)
        if questions.steps:
            logits = run_steps(self.path, questions.steps, exact=exact)
        if not (self.path / GENAI_FILE).exists():
            encode = TextEncoder(self.path).encode
            return Answers(logits, [encode(t, framed=True) for t in questions.texts], [], [], [])
        tokenizer = GenaiTokenizer(self.path)
        prompts = list(map(tokenizer.prompt, questions.chats))
        return Answers(
            logits,
            [tokenizer.encode(text, framed=True) for text in questions.texts],
            prompts,
            list(map(tokenizer.encode, prompts)),
            list(map(tokenizer.is_stop, questions.stop_ids)),
        )

    def speaker(self, *, greedy: bool) -> GenaiModel:
        if not (self.path / GENAI_FILE).exists():
            raise JaxconvError(
                f"{self.path} has no {GENAI_FILE}, so onnxruntime-genai cannot run it"
            )
        return GenaiModel(self.path, greedy=greedy)
