"""A GGUF file that exists."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.manifest import parse_manifest
from jaxconv.model.model import Model, Modules
from jaxconv.model.tensor import Tensor
from jaxconv.reports import TensorInfo
from jaxconv.sources.gguf.conventions import TRAINED_LENGTH
from jaxconv.sources.gguf.header import Header, read_header
from jaxconv.sources.gguf.tensors import stored_tensors
from jaxconv.targets.gguf.entries import Entry, gather
from jaxconv.targets.gguf.graphs import RUNTIME, choose_graph
from jaxconv.targets.gguf.plan import MANIFEST_KEY
from jaxconv.targets.gguf.server import Server, require_server
from jaxconv.targets.gguf.settings import graph_settings
from jaxconv.targets.gguf.types import NUMBERS, SCHEMES
from jaxconv.targets.output import Answers, Questions, Runnable, Stored

_TYPE_NAMES = {number: name for name, number in NUMBERS.items()}


class GgufOutput(Runnable):
    format, runtime = "gguf", RUNTIME
    has_exact_mode = gives_all_logits = reorders_inputs = False
    tolerance = 0.15

    @cached_property
    def header(self) -> Header:
        return read_header(self.path)

    @cached_property
    def manifest(self) -> dict[str, Any] | None:
        text = self.header.metadata.get(MANIFEST_KEY)
        return None if text is None else parse_manifest(self.path, text)

    @property
    def architecture(self) -> str:
        return str(self.header.metadata.get("general.architecture"))

    @property
    def context(self) -> int | None:
        return self.header.metadata.get(f"{self.architecture}.context_length")

    def tensors(self) -> list[TensorInfo]:
        header, sizes = self.header, {t.name: t.nbytes for t in stored_tensors(self.header)}
        return [
            TensorInfo(
                entry.name,
                entry.shape,
                _TYPE_NAMES[entry.type],
                sizes[entry.name],
                self.path.name,
                header.data_start + entry.offset,
            )
            for entry in header.entries
        ]

    def require_runtime(self) -> None:
        require_server()

    def contents(self, model: Modules) -> Mapping[str, Stored]:
        assert isinstance(model, Model)
        stored = {tensor.name: tensor for tensor in stored_tensors(self.header)}
        types = {info.name: info.scheme for info in self.tensors()}
        result = {}
        for entry in gather(model, choose_graph(model), shared="output.weight" not in stored):
            weight, bias = (stored.get(f"{entry.name}.{part}") for part in ("weight", "bias"))
            if weight and weight.rows == sum(model.weights[m].rows for m in entry.modules):
                for module, rows in _rows(model, entry):
                    own = replace(weight.take(rows), name=module)
                    result[module] = Stored(
                        SCHEMES[types[weight.name]], own, bias and bias.take(rows)
                    )
        return result

    def check_settings(self, model: Model) -> None:
        graph = choose_graph(model)
        for key, value in graph_settings(model.architecture, graph).values.items():
            actual: Any = self.header.metadata.get(f"{graph.name}.{key}")
            if not np.array_equal(actual, np.float32(value) if type(value) is float else value):
                raise JaxconvError(f"`{graph.name}.{key}` is {actual!r}, and should be {value!r}")

    def ask(self, questions: Questions, *, exact: bool = False) -> Answers:
        tokens = self.header.metadata.get("tokenizer.ggml.tokens", ())
        with self._server(sum(map(len, questions.steps)) + 8) as server:
            prompts = list(map(server.prompt, questions.chats))
            return Answers(
                server.logits(questions.steps, len(tokens)),
                list(map(server.encode, questions.texts)),
                prompts,
                list(map(server.encode, prompts)),
                list(map(server.is_stop, questions.stop_ids)),
            )

    def speaker(self, *, greedy: bool) -> Server:
        return self._server(None, greedy=greedy)

    def _server(self, context: int | None, *, greedy: bool = True) -> Server:
        templated = "tokenizer.chat_template" in self.header.metadata
        # llama.cpp picks LongRoPE's factors by the room that it has, not by the text's length.
        trained = self.header.metadata.get(f"{self.architecture}.{TRAINED_LENGTH}")
        usual = min(limit for limit in (self.context, trained, 8192) if limit)
        return Server(self.path, context or usual, templated=templated, greedy=greedy)


def _rows(model: Model, entry: Entry) -> Iterator[tuple[str, Any]]:
    """Where the file has each module's rows."""
    start = 0
    for part in entry.parts:
        tensor: Tensor = model.weights[part.module]
        rows = range(start, start + tensor.rows)
        yield part.module, rows if part.order is None else start + np.argsort(part.order)
        start = rows.stop
