"""The config from which onnxruntime-genai runs the graph. It refuses keys that it does not know."""

from typing import Any

from jaxconv.families.architecture import Architecture
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.targets.onnx import names
from jaxconv.targets.settings import sampling_settings

# It reserves room for this many tokens unless it is told otherwise.
_USUAL_LENGTH = 32768


def genai_obstacle(architecture: Architecture) -> str | None:
    if architecture.prefix:
        return "gives only one axis of positions"
    if len({layer.attention.kv_heads for layer in architecture.layers}) > 1:
        return "needs a cache of the same size in every layer"
    return None


def genai_config(source: CheckpointSource) -> dict[str, Any]:
    architecture, tokenizer = source.model.architecture, source.tokenizer
    attention, generation = architecture.layers[0].attention, source.checkpoint.generation
    stops = tokenizer.stops_within(architecture.vocabulary)
    decoder = {
        "filename": names.GRAPH_FILE,
        "session_options": {"provider_options": []},
        "hidden_size": architecture.hidden,
        "head_size": attention.head_dim,
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.kv_heads,
        "num_hidden_layers": len(architecture.layers),
        "inputs": {name: name for name in (names.INPUT_IDS, names.MASK, names.POSITIONS)}
        | dict(zip(("past_key_names", "past_value_names"), names.PAST, strict=True)),
        "outputs": {"logits": names.LOGITS}
        | dict(zip(("present_key_names", "present_value_names"), names.PRESENT, strict=True)),
    }
    sampling = sampling_settings(generation)
    sampling.pop("min_p", None)
    return {
        "model": {
            "type": "decoder",
            "vocab_size": architecture.vocabulary,
            "context_length": architecture.context,
            "bos_token_id": tokenizer.find(tokenizer.bos or "") or 0,
            "eos_token_id": stops,
            "pad_token_id": _padding(tokenizer),
            "decoder": decoder,
        },
        "search": {
            "max_length": min(architecture.context, _USUAL_LENGTH),
            "past_present_share_buffer": False,
            "do_sample": generation.get("do_sample") is True,
            **sampling,
        },
    }


def _padding(tokenizer: Tokenizer) -> int:
    """In a batch it hides this token wherever it stands, so it should be none that prompts use."""
    used = {*tokenizer.stop_ids, *tokenizer.prefix_ids, tokenizer.find(tokenizer.bos or "")}
    spare = [
        token
        for token in tokenizer.added
        if token.special
        and token.id not in used
        and token.text not in (tokenizer.chat_template or "")
    ]
    spare.sort(key=lambda token: token.text != tokenizer.named_tokens.get("pad_token"))
    return next(iter([*(token.id for token in spare), *tokenizer.stop_ids]), 0)
