"""Chat templates, rewritten in the part of Jinja that the runtime executes faithfully."""

from jaxconv.targets.mnn.tokenizer.template.checked import RuntimeTemplate

__all__ = ["RuntimeTemplate"]
