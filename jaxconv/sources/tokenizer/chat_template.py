"""Chat templates, rendered as transformers renders them, in Jinja's sandbox."""

import json
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from jaxconv.errors import JaxconvError

Messages = Sequence[Mapping[str, Any]]

# What transformers defines when the caller does not.
DEFAULT_VARIABLES = {"tools": None, "documents": None, "add_generation_prompt": False}
MAX_STEPS = 200_000
_steps = ContextVar("steps", default=0)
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


def _spend(steps: int) -> None:
    _steps.set(_steps.get() + steps)
    if _steps.get() > MAX_STEPS:
        raise TemplateError(f"it takes more than the limit of {MAX_STEPS:,} steps")


def _counted(items: Iterable[Any]) -> list[Any]:
    _spend(len(listed := list(items)))
    return listed


class Sandbox(ImmutableSandboxedEnvironment):
    """It also counts each turn of a loop, each call, and the size of each repetition."""

    intercepted_binops = frozenset(("*", "**"))

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, loopcontrols],
            optimized=False,  # each template is rendered a few times only
        )
        self.filters["tojson"] = _to_json
        self.filters[_counted.__name__] = _counted
        self.globals["raise_exception"] = _raise_exception
        self.globals["strftime_now"] = _STARTED.strftime

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        _spend(1)
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for value, count in ((left, right), (right, left)):
            if isinstance(count, int) and isinstance(value, Sized):
                _spend(len(value) * abs(count))
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _spend(left.bit_length() * abs(right))
        return super().call_binop(context, operator, left, right)


SANDBOX = Sandbox()


@lru_cache(maxsize=4)
def _compile(source: str, sandbox: Sandbox) -> Template:
    try:
        tree = sandbox.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, _counted.__name__, [], [], None, None)
        tree.set_environment(sandbox)
        return sandbox.from_string(tree)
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
    _steps.set(0)
    try:
        return template.render(context, messages=messages)
    except Exception as error:  # a template is a program, and can fail in any way
        raise TemplateFailure(f"the chat template fails: {error}") from None
