"""Running a folder in ONNX Runtime and onnxruntime-genai, which the `onnx` extra installs."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError, install_advice
from jaxconv.files import read_settings, read_text
from jaxconv.model.positions import positions_at
from jaxconv.targets.onnx import names
from jaxconv.targets.onnx.stored import read_graph
from jaxconv.targets.output import Messages, RuntimeFailure
from jaxconv.targets.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE

_PACKAGES = ("onnxruntime", "onnxruntime_genai")


def require_runtime() -> None:
    if not all(map(find_spec, _PACKAGES)):
        raise JaxconvError(f"this needs ONNX Runtime: {install_advice('onnx')}")


def load_package(name: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # both report to their maker by default
    return import_module(name)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except JaxconvError:
        raise
    except Exception as error:  # its errors have no closer base
        raise RuntimeFailure(f"ONNX Runtime fails: {str(error).strip()}") from None


@_explaining()
def run_steps(folder: Path, steps: Sequence[Sequence[int]], *, exact: bool) -> NDArray[np.float32]:
    """The logits of every token. With `exact`, activations are not rounded."""
    runtime, model = load_package("onnxruntime"), read_graph(folder / names.GRAPH_FILE)
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if exact and attribute.name == "accuracy_level":
            attribute.i = 1
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(folder)
    )
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    _, _, positions, *caches = session.get_inputs()
    feed: dict[str, Any] = {c.name: np.zeros((1, c.shape[1], 0, c.shape[3]), "f4") for c in caches}
    rows, done = [], 0
    for step in steps:
        indices, done = np.arange(done, done + len(step)), done + len(step)
        axes = positions_at(indices, len(steps[0]), prefix=len(positions.shape) == 3)
        feed[names.INPUT_IDS], feed[names.MASK] = np.array([step]), np.ones((1, done), np.int64)
        feed[names.POSITIONS] = axes[None] if len(axes) > 1 else axes
        *presents, logits = session.run(None, feed)
        feed |= {cache.name: present for cache, present in zip(caches, presents, strict=True)}
        rows.append(logits[0])
    return np.concatenate(rows)


class TextEncoder:
    """tokenizer.json in the library that defines it, since genai splits some text otherwise."""

    @_explaining()
    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        self._library = Tokenizer.from_str(read_text(folder / TOKENIZER_FILE))
        self._library.no_padding()
        self._library.no_truncation()

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        """`framed` adds the ids that go around a raw text. A prompt spells out its own."""
        return list(self._library.encode(text, add_special_tokens=framed).ids)


class GenaiTokenizer(TextEncoder):
    @_explaining()
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._genai = load_package("onnxruntime_genai")
        self._tokenizer = self._genai.Tokenizer(str(folder))
        self._templated = "chat_template" in read_settings(folder / SETTINGS_FILE)

    @_explaining()
    def prompt(self, messages: Messages) -> str:
        if not self._templated:
            return "".join(message["content"] for message in messages)
        return str(self._tokenizer.apply_chat_template(json.dumps(list(messages))))

    def is_stop(self, token: int) -> bool:
        return token in self._tokenizer.eos_token_ids


class GenaiModel(GenaiTokenizer):
    @_explaining()
    def __init__(self, folder: Path, *, greedy: bool) -> None:
        super().__init__(folder)
        self._model, self._search = (
            self._genai.Model(str(folder)),
            {"do_sample": False} if greedy else {},
        )

    def reply(self, messages: Messages, limit: int) -> Iterator[str]:
        if not (tokens := self.encode(self.prompt(messages), framed=not self._templated)):
            raise JaxconvError("the prompt is empty")
        with _explaining():
            settings = self._genai.GeneratorParams(self._model)
            settings.set_search_options(**self._search)
            generator = self._genai.Generator(self._model, settings)
            generator.append_tokens(tokens)
            stream = self._tokenizer.create_stream()
            for _ in range(limit):
                generator.generate_next_token()
                if self.is_stop(token := generator.get_next_tokens()[0]):
                    return
                yield stream.decode(token)
                if generator.is_done():
                    return
