"""The tokens that a model is calibrated on: the user's text, or text that it samples itself."""

import json
import re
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
from jaxconv.sources.tokenizer.encoding import TextEncoder

Tokens = NDArray[np.int32]

SEQUENCES, LENGTH = 64, 256
# Short samples need a smaller cache and fewer steps. Two of them make a sequence.
_SAMPLES_IN_SEQUENCE = 2
_CACHE_BYTES = 7 * 2**28
_GLM_PROMPT = 8
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PIECE_CHARACTERS = 4096
_NOT_BLANK = re.compile(r"\S")


def whole_step(model: Model, tokens: Tokens) -> Step:
    return step_at(model, np.arange(tokens.shape[1]), _GLM_PROMPT)


def sampled_tokens(
    model: Model, tokenizer: Tokenizer, progress: Callable[[int, int], None]
) -> Tokens:
    encoder, length = TextEncoder(tokenizer), LENGTH // _SAMPLES_IN_SEQUENCE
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
    encoder, text = TextEncoder(tokenizer), read_text(path)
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
    for place, record in _values(path, text):
        try:
            # Encoding refuses half of a surrogate pair, which JSON can spell.
            yield _record(record, tokenizer).encode().decode()
        except UnicodeEncodeError as error:
            raise JaxconvError(f"{path}, {place} is not a JSON record: {error}") from None
        except JaxconvError as error:
            raise JaxconvError(f"{path}, {place}: {error}") from None


def _values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Records with their places: one after another as in JSON Lines, or all in one list."""
    decoder, end, line = json.JSONDecoder(), 0, 1
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", end, start := found.start())
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            at = f" at line {n}" if (n := getattr(error, "lineno", line)) > line + 1 else ""
            raise JaxconvError(f"{path}, line {line} is not a JSON record: {problem}{at}") from None
        if isinstance(value, list) and value and not _is_message(value[0]):
            yield from ((f"record {number}", each) for number, each in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", start, end)


def _record(record: Any, tokenizer: Tokenizer) -> str:
    match record:
        case str(text) | {"text": str(text)}:
            return text
        case list(turns) | {"messages": list(turns)} if turns and all(map(_is_message, turns)):
            plain = [turn | {"content": _content(turn["content"])} for turn in turns]
            return _chat(tokenizer, plain, reply=turns[-1]["role"] != "assistant")
    raise JaxconvError('a record needs "text", or "messages" that each have "role" and "content"')


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and isinstance(turn.get("role"), str) and "content" in turn


def _content(content: Any) -> str:
    match content:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case list(parts):
            return "".join(map(_content, parts))
    raise JaxconvError('the "content" of a message must be text, or parts of the type "text"')


def _chat(tokenizer: Tokenizer, messages: Messages, *, reply: bool) -> str:
    if tokenizer.chat_template is None:
        raise JaxconvError("this is a chat, and the model has no chat template")
    return render(tokenizer.chat_template, messages, tokenizer.named_tokens, reply=reply)
