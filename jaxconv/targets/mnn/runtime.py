"""Running a folder in MNN itself, which the `mnn` extra installs."""

import codecs
import copy
import ctypes
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.environment import usable_cores
from jaxconv.errors import JaxconvError, install_advice
from jaxconv.files import read_bytes
from jaxconv.targets.mnn.attachments import Attachments
from jaxconv.targets.mnn.config import read_configs
from jaxconv.targets.mnn.lora.files import check_graph, graph_file
from jaxconv.targets.mnn.names import CONFIG_FILE, MODEL_CONFIG_FILE

# The runtime's settings for plain float32 arithmetic, with logits for every token.
EXACT = {"memory": "normal", "precision": "high", "all_logits": True}

_TOKENS_AT_ONCE = 8
_INTERNAL_ERROR = 4
_USUAL_SOUND = 151646
_FAILED = "MNN loads the model but fails to run it"


def require_runtime() -> None:
    if find_spec("MNN") is None:
        raise JaxconvError(f"this needs MNN: {install_advice('mnn')}")


class Runtime:
    _base: "Runtime"

    def __init__(self, folder: Path, settings: Mapping[str, Any] | None = None) -> None:
        require_runtime()
        self._folder = folder
        config = folder / CONFIG_FILE
        # Its threads spin while they wait, so more of them than cores is many times slower.
        stored = read_configs(folder)
        threads = min(stored.get("thread_num", 4), usable_cores())
        self.attachments = Attachments(stored)
        # Whatever the model, the runtime takes this token for a sound if it has any encoder.
        self._fillers = {stored.get("audio_pad", _USUAL_SOUND), stored.get("image_pad", -1)}
        # GLM's positions count from the prompt, so its generation cannot be resumed.
        glm = stored.get("attention_mask") == "glm"
        self._tokens_at_once = sys.maxsize if glm else _TOKENS_AT_ONCE
        with _quiet():
            import MNN.llm

            # The Python wrapper hides a failed load, and the count of tokens to generate.
            self._llm = MNN.llm.create(str(config))._c_obj
            self._llm.set_config(json.dumps({"thread_num": threads, **(settings or {})}))
            loaded = self._llm.load()
        if loaded is False:  # before MNN 3.5, it is None either way
            raise JaxconvError(f"MNN cannot load {config}{_cause(folder, stored)}")

    def with_adapter(self, name: str) -> "Runtime":
        """A second model, with a split adapter. It shares this one's weights and settings."""
        path = self._folder / graph_file(name)
        check_graph(path)  # the runtime answers a failure with a pointer that crashes when used
        adapted = copy.copy(self)
        with _quiet():
            adapted._llm = self._llm.create_lora(path.name)
        adapted.attachments = Attachments({})  # the runtime loads it without any encoder
        adapted._base = self  # which must outlive it
        return adapted

    def encode(self, text: str) -> list[int]:
        return list(self._llm.tokenizer_encode(text))

    def decode(self, token: int) -> bytes:
        try:
            return str(self._llm.tokenizer_decode(token)).encode()
        except UnicodeDecodeError as error:  # a token may hold part of a character
            return bytes(error.object)

    def prompt(self, messages: Sequence[Mapping[str, str]]) -> str:
        return str(self._llm.apply_chat_template([dict(message) for message in messages]))

    def is_stop(self, token: int) -> bool:
        self._llm.generate_init()
        self._llm.set_context({"current_token": token})
        return bool(self._llm.stoped())

    def reset(self) -> None:
        self._llm.reset()
        self._llm.generate_init()

    def logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Add `tokens` to the cache. Gives a row for the last, or with `all_logits` for each."""
        with _quiet():
            result = self._llm.forward([int(token) for token in tokens])
            failed = self._llm.get_context().get("status") == _INTERNAL_ERROR
            logits = None if failed else np.array(result.read(), np.float32)
        del result  # it points into the model, and crashes if it is freed last
        if logits is None:
            raise JaxconvError(_FAILED)
        return logits.reshape(logits.shape[1:])

    def generate(self, tokens: Sequence[int], limit: int) -> Iterator[int]:
        """Sample with the runtime's own sampler until a stop token, which is not yielded."""
        self.reset()
        while limit > 0:
            with _quiet():
                new = self._llm.generate(list(tokens), min(limit, self._tokens_at_once))
                stopped = self._llm.stoped()
            if not new:
                raise JaxconvError(_FAILED)
            yield from new[: len(new) - stopped]
            if stopped:
                return
            # Python can only resume by giving a prompt, so the last token is fed again.
            self._llm.erase_history(self._llm.get_current_history() - 1, 0)
            self._llm.set_config('{"reuse_kv": true}')
            self._llm.generate_init()
            tokens, limit = new[-1:], limit - len(new)

    def reply(self, messages: Sequence[Mapping[str, str]], limit: int) -> Iterator[str]:
        prompt = self.prompt(messages)
        if self.attachments.has_encoders:
            for token in self._fillers.intersection(self.encode(self.attachments.as_text(prompt))):
                text = self.decode(token).decode(errors="replace")
                raise JaxconvError(f"MNN would take {text!r} in the chat for a picture or a sound")
        with _quiet():
            tokens = self.encode(self.attachments.expand(prompt))
        if not tokens:
            raise JaxconvError("the prompt is empty")
        return codecs.iterdecode(map(self.decode, self.generate(tokens, limit)), "utf-8", "replace")


def _cause(folder: Path, settings: Mapping[str, Any]) -> str:
    """The runtime gives none. These are what editing and copying a folder lead to."""
    for name in (CONFIG_FILE, MODEL_CONFIG_FILE):
        if read_bytes(folder / name).startswith(codecs.BOM_UTF8):
            return f": {name} starts with a byte-order mark; save it as plain UTF-8"
    files = (str(settings.get(key, "")) for key in ("tokenizer_file", "llm_model", "llm_weight"))
    return next((f": {file} is missing" for file in files if not (folder / file).exists()), "")


def run_graph(
    graph: Path, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str]
) -> list[NDArray[np.float32]]:
    """One graph by itself, in float32."""
    from MNN import expr, nn

    def constant(values: NDArray[Any]) -> Any:
        kind = expr.int if values.dtype.kind == "i" else expr.float
        return expr.const(np.ascontiguousarray(values), values.shape, expr.NCHW, kind)

    settings = {"precision_mode": expr.PrecisionMode.High, "thread_num": usable_cores()}
    with _quiet():
        module = nn.load_module_from_file(str(graph), list(inputs), list(outputs), **settings)
        results = module.forward([constant(values) for values in inputs.values()])
        if len(results) != len(outputs):
            raise JaxconvError(f"MNN fails to run {graph}")
        return [np.array(result.read(), np.float32) for result in results]


@contextmanager
def _quiet() -> Iterator[None]:
    """Drop what the runtime prints, which would land in the middle of our own output."""
    sys.stdout.flush()
    saved = os.dup(1)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
