"""`jaxconv.chat`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.files import user_path
from jaxconv.reports import MAX_REPLY_TOKENS
from jaxconv.targets.mnn.runtime import Runtime
from jaxconv.targets.outputs import open_runnable

Files = str | Path | Sequence[str | Path] | None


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

    def stream(
        self,
        prompt: str,
        *,
        image: Files = None,
        audio: Files = None,
        max_tokens: int = MAX_REPLY_TOKENS,
    ) -> Iterator[str]:
        """The reply, piece by piece. `image` and `audio` are each a file or a list of them."""
        _check_request(prompt, max_tokens)
        turn = [{"role": "user", "content": self._content(prompt, image, audio)}]
        reply = ""
        for piece in self._speaker.reply([*self.messages, *turn], max_tokens):
            reply += piece
            yield piece
        self.messages += [*turn, {"role": "assistant", "content": self._content(reply)}]

    @explaining_os_errors()
    def _content(self, text: str, image: Files = None, audio: Files = None) -> str:
        images, sounds = _paths(image), _paths(audio)
        if isinstance(self._speaker, Runtime):
            attachments = self._speaker.attachments
            return attachments.placeholders(images, sounds) + attachments.as_text(text)
        if images or sounds:
            raise JaxconvError("only mnn models take pictures and sounds")
        return text


def _check_request(prompt: str, max_tokens: int) -> None:
    if not isinstance(prompt, str):
        raise JaxconvError("the prompt must be one turn's text; `Conversation` keeps earlier ones")
    try:
        prompt.encode()
    except UnicodeEncodeError:  # bytes that Python could not decode. They would crash MNN.
        raise JaxconvError("the prompt is not UTF-8 text, or the locale is not UTF-8") from None
    if max_tokens < 1:
        raise JaxconvError(f"`max_tokens` must be 1 or more, not {max_tokens}")


def _paths(files: Files) -> list[Path]:
    listed = [files] if isinstance(files, str | Path) else files or ()
    return [user_path(file) for file in listed]


def chat(
    output: str | Path,
    prompt: str,
    *,
    image: Files = None,
    audio: Files = None,
    max_tokens: int = MAX_REPLY_TOKENS,
    greedy: bool = False,
    lora: str | None = None,
) -> str:
    """One reply from a converted model. Use `Conversation` for more turns."""
    conversation = Conversation(output, greedy=greedy, lora=lora)
    return "".join(conversation.stream(prompt, image=image, audio=audio, max_tokens=max_tokens))
