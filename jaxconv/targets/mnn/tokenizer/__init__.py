"""A `Tokenizer` as the file and settings that the MNN runtime loads."""

from jaxconv.targets.mnn.tokenizer.encode import TokenizerFile, encode_tokenizer

__all__ = ["TokenizerFile", "encode_tokenizer"]
