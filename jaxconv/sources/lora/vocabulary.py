"""The tokenizer of a model whose adapters may have added tokens."""

from collections.abc import Sequence
from dataclasses import replace

from jaxconv.errors import JaxconvError
from jaxconv.families.chat_formats import ChatFormat
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.sources.lora.adapter import Adapter
from jaxconv.sources.lora.base import Base
from jaxconv.sources.tokenizer import Tokenizer, load_tokenizer
from jaxconv.sources.tokenizer.load import find_vocabulary


def merged_tokenizer(
    own: Tokenizer, checkpoint: Checkpoint, adapters: Sequence[Adapter], chat: ChatFormat | None
) -> Tokenizer:
    """That of the last adapter with both a tokenizer and an embedding or head, or else `own`."""
    for adapter in reversed(adapters):
        if _has_tokenizer(adapter) and _has_token_rows(adapter, Base(checkpoint)):
            theirs = load_tokenizer(
                adapter.folder,
                checkpoint.config,
                chat=chat if chat and own.chat_template == chat.template else None,
            )
            return replace(
                theirs,
                chat_template=theirs.chat_template or own.chat_template,
                # PEFT saves no generation config, which is where most stop tokens are.
                stop_ids=tuple(sorted({*theirs.stop_ids, *own.stop_ids})),
                notes=(*theirs.notes, f"the tokenizer is that of {adapter.folder}"),
            )
    return own


def _has_tokenizer(adapter: Adapter) -> bool:
    try:
        return bool(find_vocabulary(adapter.folder))
    except JaxconvError:
        return False


def _has_token_rows(adapter: Adapter, base: Base) -> bool:
    whole = {**adapter.frozen, **adapter.trained}
    return any(base.spans_vocabulary(base.find(adapter, *item)) for item in whole.items())
