"""A translated template is accepted only if it renders ordinary chats as its source does."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

from jinja2 import TemplateError

from jaxconv.errors import JaxconvError
from jaxconv.sources.tokenizer.chat_template import (
    DEFAULT_VARIABLES,
    SANDBOX,
    Messages,
    Sandbox,
    TemplateFailure,
    render,
)
from jaxconv.sources.tokenizer.probes import PROBE_CHATS
from jaxconv.targets.mnn.tokenizer.template.code import UNSUPPORTED, Code
from jaxconv.targets.mnn.tokenizer.template.statements import translate_template

_CHATS = (
    *PROBE_CHATS,
    [
        {"role": "user", "content": " Why? "},
        {"role": "assistant", "content": "<think>\nHmm.\n</think>\n\nBecause."},
        {"role": "user", "content": "Sure?"},
    ],
)


def _unsupported(what: str) -> NoReturn:
    raise TemplateError(f"it uses {what}")


class _RuntimeLimits(Sandbox):
    """Fails or errs where the runtime would carry on with a wrong value."""

    def __init__(self) -> None:
        super().__init__()
        self.globals[UNSUPPORTED] = _unsupported
        self.filters["length"] = lambda value: len(
            value.encode() if isinstance(value, str) else value
        )
        self.filters["tojson"] = lambda value, indent=None: json.dumps(
            value, ensure_ascii=False, indent=indent, default=repr
        )

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, str) and isinstance(argument, int):
            _unsupported("an index into a string")
        return super().getitem(obj, argument)


class RuntimeTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        self._source = source
        self._named_tokens = named_tokens
        self._samples: list[tuple[Messages, str]] = []
        failures = []
        for messages in _CHATS:
            try:
                self._samples.append((messages, render(source, messages, named_tokens)))
            except TemplateFailure as failure:  # many templates reject a system message
                failures.append(failure)
        if not self._samples:
            raise failures[0]

    def starts_with(self, text: str) -> bool:
        return all(prompt.startswith(text) for _, prompt in self._samples)

    def translate(self, without_prefix: str, legacy: bool, notes: list[str]) -> str:
        code = Code(legacy)
        variables = {**DEFAULT_VARIABLES, **self._named_tokens}
        try:
            translate_template(code, SANDBOX.parse(self._source), variables, without_prefix)
        except RecursionError:
            raise JaxconvError("the chat template is nested too deeply") from None
        translated, limits = code.text(), _RuntimeLimits()
        for messages, prompt in self._samples:
            try:
                result = render(translated, messages, {}, sandbox=limits)
            except TemplateFailure as failure:
                raise JaxconvError(f"in MNN's Jinja, {failure}") from None
            if result != prompt.removeprefix(without_prefix):
                raise JaxconvError("MNN's Jinja would render the chat template differently")
        if code.gaps:
            notes.append(
                f"MNN's Jinja lacks {', '.join(sorted(code.gaps))}; the chat template needs that "
                "only beyond plain chat, as for tools or images"
            )
        if legacy:
            notes.append("MNN 3.4 misreads some chat templates; check the prompt in that runtime")
        return translated
