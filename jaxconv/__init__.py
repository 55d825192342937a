"""Stream, quantize and convert language models with JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxconv.errors import JaxconvError
from jaxconv.version import __version__

if TYPE_CHECKING:
    from jaxconv.api.batch import batch
    from jaxconv.api.chat import Conversation, chat
    from jaxconv.api.compare import compare
    from jaxconv.api.convert import convert
    from jaxconv.api.inspect import inspect
    from jaxconv.api.load import load
    from jaxconv.api.quantize import quantize
    from jaxconv.api.verify import verify

__all__ = [
    "Conversation",
    "JaxconvError",
    "__version__",
    "batch",
    "chat",
    "compare",
    "convert",
    "inspect",
    "load",
    "quantize",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Import a command when it is first used, so that none pays for the others."""
    if name not in __all__:
        raise AttributeError(f"module 'jaxconv' has no attribute {name!r}")
    return getattr(import_module(f"jaxconv.api.{'chat' if name == 'Conversation' else name}"), name)
