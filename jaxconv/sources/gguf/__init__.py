"""A GGUF file, restated as the Hugging Face model that it was made from."""

from jaxconv.sources.gguf.checkpoint import is_gguf, is_gguf_source, parts_pattern, read_gguf
from jaxconv.sources.gguf.tokenizer import read_gguf_tokenizer

__all__ = ["is_gguf", "is_gguf_source", "parts_pattern", "read_gguf", "read_gguf_tokenizer"]
