"""`jaxconv.chat`."""

from collections.abc import Iterator
from pathlib import Path

from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.targets.mnn.runtime import Runtime
from jaxconv.targets.outputs import open_runnable

MAX_TOKENS = 512


class Conversation:
    """A converted model, loaded in its real runtime, that remembers the turns so far."""

    @explaining_os_errors()
    def __init__(
        self, output: str | Path, *, greedy: bool = False, lora: str | None = None
    ) -> None:
        """`lora` names a split adapter in the folder."""
        opened = open_runnable(output)
        if lora is not None and opened.format != "mnn":
            raise JaxconvError(f"{output} is {opened.format}, and only mnn has split adapters")
        self._speaker = opened.speaker(greedy=greedy)
        if lora is not None and isinstance(self._speaker, Runtime):
            self._speaker = self._speaker.with_adapter(lora)
        self.messages: list[dict[str, str]] = []

    def stream(self, prompt: str, *, max_tokens: int = MAX_TOKENS) -> Iterator[str]:
        """The reply, piece by piece."""
        turn = [{"role": "user", "content": prompt}]
        reply = ""
        for piece in self._speaker.reply([*self.messages, *turn], max_tokens):
            reply += piece
            yield piece
        self.messages += [*turn, {"role": "assistant", "content": reply}]


def chat(
    output: str | Path,
    prompt: str,
    *,
    max_tokens: int = MAX_TOKENS,
    greedy: bool = False,
    lora: str | None = None,
) -> str:
    """One reply from a converted model. Use `Conversation` for more turns."""
    conversation = Conversation(output, greedy=greedy, lora=lora)
    return "".join(conversation.stream(prompt, max_tokens=max_tokens))
