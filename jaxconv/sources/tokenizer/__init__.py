"""A model folder's tokenizer files, read into one format-neutral `Tokenizer`."""

from jaxconv.sources.tokenizer.load import FILE_PATTERNS, load_tokenizer
from jaxconv.sources.tokenizer.model import Tokenizer

__all__ = ["FILE_PATTERNS", "Tokenizer", "load_tokenizer"]
