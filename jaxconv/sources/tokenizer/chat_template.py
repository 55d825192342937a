"""Chat templates, rendered as transformers renders them, in Jinja's sandbox."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from jaxconv.errors import JaxconvError

Messages = Sequence[Mapping[str, Any]]

# What transformers defines when the caller does not.
DEFAULT_VARIABLES = {"tools": None, "documents": None, "add_generation_prompt": False}
_PROBE = "<content>"
_STARTED = datetime.now()  # one instant, so that two renderings can be compared


class TemplateFailure(JaxconvError):
    """The template rejects one conversation. It may accept others."""


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training masks and renders as its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, loopcontrols],
            optimized=False,  # each template is rendered a few times only
        )
        self.filters["tojson"] = _to_json
        self.globals["raise_exception"] = _raise_exception
        self.globals["strftime_now"] = _STARTED.strftime


SANDBOX = Sandbox()


@lru_cache(maxsize=4)
def _compile(source: str, sandbox: Sandbox) -> Template:
    try:
        return sandbox.from_string(source)
    except (TemplateError, RecursionError, SyntaxError) as error:
        raise JaxconvError(f"the chat template is not valid Jinja: {error}") from None


def render(
    source: str,
    messages: Messages,
    variables: Mapping[str, Any],
    *,
    reply: bool = True,
    sandbox: Sandbox = SANDBOX,
) -> str:
    """The prompt for `messages`, followed by the opening of the assistant's turn if `reply`."""
    template = _compile(source, sandbox)
    context = {**DEFAULT_VARIABLES, **variables, "add_generation_prompt": reply}

    def shows(content: object) -> bool:
        with suppress(TemplateFailure):
            prompt = _run(template, context, [{"role": "user", "content": content}])
            return _PROBE in prompt and f"{_PROBE!r}}}" not in prompt  # not a printed part
        return False

    # Some multimodal templates read only lists of parts. Processors and MNN then wrap the text.
    if not shows(_PROBE) and shows(_as_parts(_PROBE)):
        messages = [{**message, "content": _as_parts(message["content"])} for message in messages]
    return _run(template, context, messages)


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _run(template: Template, context: Mapping[str, Any], messages: Messages) -> str:
    try:
        return template.render(context, messages=messages)
    except Exception as error:  # a template is a program, and can fail in any way
        raise TemplateFailure(f"the chat template fails: {error}") from None
