"""Whether the runtime tokenizes, writes prompts and stops as the source does."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jaxconv.reports import Check
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.sources.tokenizer.chat_template import TemplateFailure, render
from jaxconv.sources.tokenizer.reference import PROBE_CHATS, PROBE_TEXTS, Reference
from jaxconv.targets.mnn.probe import Answers, Questions, RuntimeFailure, probe
from jaxconv.targets.mnn.reader import MnnFolder


def check_tokenization(
    folder: Path, tokenizer: Tokenizer, reference: Reference | None, rows: int, *, approximate: bool
) -> Check:
    """An `approximate` tokenizer format is known to split some text differently."""
    chats, prompts = [], []
    for chat in PROBE_CHATS if tokenizer.chat_template else ():
        with suppress(TemplateFailure):  # some templates take no system message
            prompts.append(render(str(tokenizer.chat_template), chat, tokenizer.named_tokens))
            chats.append(chat)
    stop_ids = [token for token in tokenizer.stop_ids if token < rows]
    questions = Questions(texts=PROBE_TEXTS, chats=chats, stop_ids=stop_ids)
    try:
        answers = probe(folder, {}, questions)
    except RuntimeFailure as failure:
        return Check(False, str(failure))

    stops = zip(stop_ids, answers.stops, strict=True)
    faults = [f"generation does not stop at token {token}" for token, does in stops if not does]
    for ours, theirs in zip(answers.prompts, prompts, strict=True):
        # The runtime adds the prefix as ids, so its text may omit it.
        if ours.removeprefix(tokenizer.prefix_text) != theirs.removeprefix(tokenizer.prefix_text):
            faults.append(f"a chat prompt is {ours!r}, and the source's is {theirs!r}")
            break
    ties_vary = tokenizer.algorithm == "unigram"
    differing = list(_differences(questions, answers, reference, ties_vary)) if reference else []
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
    return Check(True, f"{len(chats)} chat prompts and {len(stop_ids)} stop tokens match; {ids}")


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
    questions: Questions, answers: Answers, reference: Reference, ties_vary: bool
) -> Iterator[str]:
    expected = [*map(reference.encode, questions.texts), *map(reference.chat_ids, questions.chats)]
    texts, actual = [*questions.texts, *answers.prompts], answers.text_ids + answers.prompt_ids
    for text, ours, theirs in zip(texts, actual, expected, strict=True):
        if ours != theirs and not (ties_vary and sorted(ours) == sorted(theirs or ())):
            yield text
