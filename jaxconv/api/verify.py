"""`jaxconv.verify`."""

from collections.abc import Sequence
from pathlib import Path

from jaxconv.api.recorded import Inputs
from jaxconv.api.source import FolderSource, origin_of
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.files import read_text, user_path
from jaxconv.manifest import MANIFEST
from jaxconv.recipe import Recipe
from jaxconv.reports import Check, Loss, Verification
from jaxconv.sources.lora import Lora
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.tokenizer.reference import Reference
from jaxconv.targets.mnn.output import MnnOutput
from jaxconv.targets.output import Questions, Runnable
from jaxconv.targets.outputs import open_runnable
from jaxconv.verification.adapters import Base, Split, check_split
from jaxconv.verification.encoders import check_encoders
from jaxconv.verification.logits import Trial
from jaxconv.verification.text import DEFAULT_TEXT
from jaxconv.verification.tokenization import check_same_tokenizer, check_tokenization
from jaxconv.verification.weights import stored_model, with_stored_weights


@explaining_os_errors()
def verify(
    output: str | Path,
    *,
    source: str | Path | None = None,
    tokenizer: str | Path | None = None,
    lora: Lora = None,
    text: str | Path | None = None,
) -> Verification:
    """Check an output in its real runtime. `text` is a file to measure the loss on.

    `source`, `tokenizer` and `lora` say where those that it was made from are, if they have moved.
    A faulty output gives a result that has not `passed`. Raises if nothing can be checked.
    """
    converted = open_runnable(output)
    if (manifest := converted.manifest) is None:
        raise JaxconvError(
            f"{converted.path} has no record of its source; only outputs of jaxconv can be verified"
        )
    passage = DEFAULT_TEXT if text is None else read_text(user_path(text))
    passage = Trial.usable_part(passage)
    recipe = Recipe.parse(manifest["recipe"], MANIFEST)
    inputs = Inputs(converted.path, manifest, lora)
    opened, splits = inputs.source(source, tokenizer), list(inputs.split())
    place = origin_of(opened)[0]
    if isinstance(opened, FolderSource) and converted.format != "mnn":
        raise JaxconvError(f"{place} is an MNN folder, and so is not this output's source")

    tokenization, ids = _check_tokenization(converted, opened, recipe, passage)
    try:
        ids = ids or converted.ask(Questions(texts=[passage])).text_ids[0]
        if isinstance(opened, FolderSource):
            conversion, loss = _against_folder(converted, opened, recipe, ids, splits)
        else:
            conversion, loss = _against_checkpoint(converted, opened, recipe, ids, splits)
    except JaxconvError as fault:
        conversion, loss = Check(False, f"{fault} (the source is {place})"), None
    passed = tokenization.passed and conversion.passed
    return Verification(converted.path, passed, tokenization, conversion, loss)


def _check_tokenization(
    output: Runnable, source: CheckpointSource | FolderSource, recipe: Recipe, passage: str
) -> tuple[Check, list[int] | None]:
    if isinstance(source, FolderSource):
        return check_same_tokenizer(output.path, source.folder.path), None
    model, files = source.model, source.tokenizer_folder
    config, in_pieces = source.checkpoint.config, _has_encoders(source, recipe)
    reference = Reference(files, config, model.family.chat, in_pieces=in_pieces) if files else None
    rows = model.architecture.vocabulary
    return check_tokenization(
        output, source.tokenizer, reference, rows, approximate=recipe.legacy, further=passage
    )


def _against_checkpoint(
    output: Runnable,
    source: CheckpointSource,
    recipe: Recipe,
    ids: list[int],
    splits: Sequence[Split],
) -> tuple[Check, Loss]:
    model = source.model
    output.check_settings(model)
    stored = stored_model(model, output, recipe)
    trial = Trial(output, ids, prefix=model.architecture.prefix)
    expected = trial.in_jax(stored)
    checks = [trial.check_runtime(stored, expected)]
    if _has_encoders(source, recipe) and isinstance(output, MnnOutput):
        checks.append(check_encoders(output, source.bind_encoders(), model))
    base = Base(source.checkpoint, stored, expected)
    checks += (check_split(trial, output.path, split, base) for split in splits)
    return _together(checks), trial.loss(trial.in_jax(model), expected)


def _together(checks: Sequence[Check]) -> Check:
    return Check(all(c.passed for c in checks), "; ".join(c.detail for c in checks))


def _has_encoders(source: CheckpointSource, recipe: Recipe) -> bool:
    return bool(source.model.family.media) and not recipe.text_only


def _against_folder(
    output: Runnable, source: FolderSource, recipe: Recipe, ids: list[int], splits: Sequence[Split]
) -> tuple[Check, Loss]:
    with_stored_weights(source.modules, output.contents(source.modules), recipe)
    trial = Trial(output, ids, prefix=source.folder.settings.get("attention_mask") == "glm")
    logits = trial.in_runtime(output)
    detail = (
        "the weights are the source's, rounded, and MNN runs them; the graph is the source's own"
    )
    checks = (check_split(trial, output.path, split, None) for split in splits)
    check = _together([Check(True, detail), *checks])
    return check, trial.loss(trial.in_runtime(MnnOutput(source.folder.path)), logits)
