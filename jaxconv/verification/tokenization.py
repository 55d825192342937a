"""Whether the runtime tokenizes, writes prompts and stops as the source does."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jaxconv.reports import Check, counted
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.sources.tokenizer.probes import PROBE_TEXTS, probe_prompts
from jaxconv.sources.tokenizer.reference import Reference
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.output import Answers, Questions, Runnable, RuntimeFailure


def check_tokenization(
    output: Runnable,
    tokenizer: Tokenizer,
    reference: Reference | None,
    rows: int,
    *,
    approximate: bool,
    further: str,
) -> tuple[Check, list[int] | None]:
    """An `approximate` tokenizer format is known to split some text differently.

    Also gives the ids of a `further` text, to spare a runtime from loading the model again.
    """
    probes, stop_ids = list(probe_prompts(tokenizer)), tokenizer.stops_within(rows)
    chats, prompts = [chat for chat, _ in probes], [prompt for _, prompt in probes]
    texts = list(PROBE_TEXTS)
    if output.format != "mnn":
        # Other runtimes do not normalize, and start a raw text in their own way. Those are excused
        # by a second form of each text: composed, and following a special token.
        lead = next((token.text for token in tokenizer.added if token.special), "")
        texts += [lead + unicodedata.normalize("NFC", text) for text in PROBE_TEXTS]
    questions = Questions(texts=texts, chats=chats, stop_ids=stop_ids)
    try:
        answers = output.ask(replace(questions, texts=[*texts, further]))
    except RuntimeFailure as failure:
        return Check(False, str(failure)), None
    ids = answers.text_ids.pop()
    return _judge(questions, answers, prompts, tokenizer, reference, approximate), ids


def _judge(
    questions: Questions,
    answers: Answers,
    prompts: list[str],
    tokenizer: Tokenizer,
    reference: Reference | None,
    approximate: bool,
) -> Check:

    stops = zip(questions.stop_ids, answers.stops, strict=False)
    faults = [f"generation does not stop at token {token}" for token, does in stops if not does]
    for ours, theirs in zip(answers.prompts, prompts, strict=False):
        # The runtime adds the prefix as ids, so its text may omit it or spell it otherwise.
        if not ours.endswith(theirs.removeprefix(tokenizer.prefix_text)) or (
            not tokenizer.prefix_ids and ours != theirs
        ):
            faults.append(f"a chat prompt is {ours!r}, and the source's is {theirs!r}")
            break
    differing = list(_differences(questions, answers, reference, tokenizer)) if reference else []
    if differing and not approximate:
        faults.append(f"ids differ on {len(differing)} texts, such as {differing[0]!r}")
    if faults:
        return Check(False, "; ".join(faults))

    if reference is None:
        ids = "ids are unchecked, since no library at hand reads the source's tokenizer"
    elif differing:
        ids = f"tokenizer.txt splits {len(differing)} of {len(PROBE_TEXTS)} texts differently"
    else:
        ids = f"so do the ids of {len(PROBE_TEXTS)} texts"
    counts = f"{counted(answers.prompts, 'chat prompt')} and {counted(answers.stops, 'stop token')}"
    return Check(True, f"{counts} match; {ids}")


def check_same_tokenizer(folder: Path, source: Path) -> Check:
    """For an output whose source is an MNN folder too."""
    ours, theirs = (
        (opened.tokenizer_file.read_bytes(), opened.settings.get("jinja"))
        for opened in map(MnnFolder.open, (folder, source))
    )
    if ours != theirs:
        return Check(False, "the tokenizer or the chat template is not the source's")
    return Check(True, "the tokenizer and the chat template are the source's")


def _differences(
    questions: Questions, answers: Answers, reference: Reference, tokenizer: Tokenizer
) -> Iterator[str]:
    def agree(ours: list[int], theirs: list[int] | None) -> bool:
        ties_vary = tokenizer.algorithm == "unigram"
        return ours == theirs or (ties_vary and sorted(ours) == sorted(theirs or ()))

    def unframed(ids: list[int]) -> list[int]:
        return [
            token for token in ids if token not in (*tokenizer.prefix_ids, *tokenizer.suffix_ids)
        ]

    pairs = [*zip(answers.text_ids, map(reference.encode, questions.texts), strict=True)]
    for index, text in enumerate(PROBE_TEXTS):
        plain, *others = pairs[index :: len(PROBE_TEXTS)]
        if not agree(*plain) and not any(agree(*map(unframed, pair)) for pair in others):
            yield text
    for chat, prompt, ids in zip(
        questions.chats, answers.prompts, answers.prompt_ids, strict=False
    ):
        if not agree(ids, reference.chat_ids(chat)):
            yield prompt
