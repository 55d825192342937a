"""The tokens that a model is calibrated on: the user's text, or text that it samples itself."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.calibration.openings import OPENINGS, QUESTIONS
from jaxconv.errors import JaxconvError
from jaxconv.files import read_text
from jaxconv.model.jax_ops import Step
from jaxconv.model.model import Model
from jaxconv.model.parameters import step_at
from jaxconv.model.runner import Runner
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.sources.tokenizer.chat_template import Messages, TemplateFailure, render
from jaxconv.sources.tokenizer.encoding import Encoder

Tokens = NDArray[np.int32]

SEQUENCES, LENGTH = 64, 256
# Short samples need a smaller cache and fewer steps. Two of them make a sequence.
_SAMPLES_IN_SEQUENCE = 2
_CACHE_BYTES = 7 * 2**28
_GLM_PROMPT = 8
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PIECE_CHARACTERS = 4096


def whole_step(model: Model, tokens: Tokens) -> Step:
    return step_at(model, np.arange(tokens.shape[1]), _GLM_PROMPT)


def sampled_tokens(
    model: Model, tokenizer: Tokenizer, progress: Callable[[int, int], None]
) -> Tokens:
    encoder, length = Encoder(tokenizer), LENGTH // _SAMPLES_IN_SEQUENCE
    openings = [encoder.encode(text) for text in OPENINGS]
    for question in QUESTIONS if tokenizer.chat_template else ():
        with suppress(TemplateFailure):
            chat = _chat(tokenizer, [{"role": "user", "content": question}], reply=True)
            openings.append(encoder.encode(chat)[-length // 2 :])
    wanted = np.full((SEQUENCES * _SAMPLES_IN_SEQUENCE, length), -1, np.int32)
    for row, opening in zip(wanted, cycle(openings), strict=False):
        row[: len(opening)] = opening[:length]
    wanted = np.random.default_rng(0).permutation(wanted)
    prompt = 2 if model.architecture.prefix else 1
    wanted[:, :prompt] = np.maximum(wanted[:, :prompt], 0)

    heads = (layer.attention for layer in model.architecture.layers)
    cache_bytes = wanted.size * sum(4 * each.kv_heads * each.head_dim for each in heads)
    batches = np.array_split(wanted, min(-(-cache_bytes // _CACHE_BYTES), len(wanted)))
    runner = Runner(model, dtype="bfloat16")
    for seed, batch in enumerate(batches):
        for column, ids in enumerate(runner.fill(batch.copy(), prompt, 1.0, seed), prompt):
            batch[:, column] = ids[:, 0]
            progress(seed * length + column, len(batches) * length)
    return wanted.reshape(SEQUENCES, LENGTH)


def file_tokens(path: Path, tokenizer: Tokenizer) -> Tokens:
    """From a file that has more than is needed, records or passages are drawn at random."""
    encoder, text = Encoder(tokenizer), read_text(path)
    if path.suffix.lower() in _JSON_LINES:
        texts = list(_records(path, text, tokenizer))
    else:
        texts = [text[n : n + _PIECE_CHARACTERS] for n in range(0, len(text), _PIECE_CHARACTERS)]
    order = np.random.default_rng(0).permutation(len(texts))
    encoded = (encoder.encode(texts[n][: 32 * SEQUENCES * LENGTH]) for n in order)
    ids = list(islice(chain.from_iterable(encoded), SEQUENCES * LENGTH))
    if len(ids) < LENGTH:
        raise JaxconvError(f"{path} has {len(ids)} tokens, and calibration needs {LENGTH} or more")
    tokens = np.array(ids[: len(ids) // LENGTH * LENGTH], np.int32).reshape(-1, LENGTH)
    # Some models behave quite differently in a sequence that lacks its usual start.
    tokens[:, : len(tokenizer.prefix_ids)] = tokenizer.prefix_ids
    return tokens


def _records(path: Path, text: str, tokenizer: Tokenizer) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                # Encoding refuses half of a surrogate pair, which JSON can spell.
                yield _record(json.loads(line), tokenizer).encode().decode()
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise JaxconvError(f"{path}, line {number} is not a JSON record: {problem}") from None
        except JaxconvError as error:
            raise JaxconvError(f"{path}, line {number}: {error}") from None


def _record(record: Any, tokenizer: Tokenizer) -> str:
    match record:
        case str(text) | {"text": str(text)}:
            return text
        case list(turns) | {"messages": list(turns)} if turns and all(map(_is_message, turns)):
            return _chat(tokenizer, turns, reply=turns[-1]["role"] != "assistant")
    raise JaxconvError('a record needs "text", or "messages" that each have "role" and "content"')


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and all(isinstance(turn.get(k), str) for k in ("role", "content"))


def _chat(tokenizer: Tokenizer, messages: Messages, *, reply: bool) -> str:
    if tokenizer.chat_template is None:
        raise JaxconvError("this is a chat, and the model has no chat template")
    return render(tokenizer.chat_template, messages, tokenizer.named_tokens, reply=reply)
