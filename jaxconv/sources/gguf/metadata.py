"""Typed reads of one section of a GGUF file's metadata."""

from jaxconv.errors import JaxconvError
from jaxconv.families.config import Config
from jaxconv.sources.gguf.header import Header


class Section(Config):
    """The keys under `name`, such as `llama` or `tokenizer.ggml`."""

    def __init__(self, header: Header, name: str) -> None:
        prefix = f"{name}."
        keys = (key for key in header.metadata if key.startswith(prefix))
        super().__init__({key[len(prefix) :]: header.metadata[key] for key in keys}, None, prefix)
        self.path = header.path

    def error(self, key: str, problem: str) -> JaxconvError:
        message = str(super().error(key, problem)).removeprefix("config.json")
        return JaxconvError(f"{self.path}{message}")
