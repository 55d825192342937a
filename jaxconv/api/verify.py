"""`jaxconv.verify`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxconv.api.source import CheckpointSource, FolderSource, open_source
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.files import read_text
from jaxconv.manifest import MANIFEST, read_manifest
from jaxconv.recipe import Recipe
from jaxconv.reports import Check, Loss, Verification
from jaxconv.sources.lora import recorded_adapters
from jaxconv.sources.places import pinned
from jaxconv.sources.tokenizer.reference import Reference
from jaxconv.targets.codes import regroup
from jaxconv.targets.mnn.config import model_config
from jaxconv.targets.mnn.reader import MnnFolder, model_folder
from jaxconv.targets.mnn.runtime import require_runtime
from jaxconv.targets.mnn.schemes import choose_schemes
from jaxconv.verification.logits import Trial
from jaxconv.verification.text import DEFAULT_TEXT
from jaxconv.verification.tokenization import check_same_tokenizer, check_tokenization
from jaxconv.verification.weights import stored_model


@explaining_os_errors()
def verify(
    output: str | Path, *, source: str | Path | None = None, text: str | Path | None = None
) -> Verification:
    """Check an output in its real runtime. `text` is a file to measure the loss on.

    A faulty output gives a result that has not `passed`. Raises if nothing can be checked.
    """
    folder = model_folder(output)
    manifest = read_manifest(folder)
    if manifest is None:
        raise JaxconvError(f"{folder} has no {MANIFEST}; only outputs of jaxconv can be verified")
    require_runtime()
    passage = DEFAULT_TEXT if text is None else read_text(Path(text).expanduser())
    Trial.check_length(passage)
    recipe = Recipe.parse(manifest["recipe"], MANIFEST)
    place = source or _recorded_source(folder, manifest)
    opened = open_source(place, manifest.get("tokenizer"), recorded_adapters(manifest))

    tokenization = _check_tokenization(folder, opened, recipe)
    try:
        if isinstance(opened, FolderSource):
            conversion, loss = _against_folder(MnnFolder.open(folder), opened, recipe, passage)
        else:
            conversion, loss = _against_checkpoint(MnnFolder.open(folder), opened, recipe, passage)
    except JaxconvError as fault:
        conversion, loss = Check(False, str(fault)), None
    passed = tokenization.passed and conversion.passed
    return Verification(folder, passed, tokenization, conversion, loss)


def _recorded_source(folder: Path, manifest: Mapping[str, Any]) -> str | Path:
    source: str = manifest["source"]
    if manifest.get("revision"):
        return pinned(source, manifest["revision"])
    # A relative path was most likely given from here, or from where the output is.
    for path in (Path(source).expanduser(), folder.resolve().parent / source):
        if path.exists():
            return path
    raise JaxconvError(f"the source, {source}, is not there; give it with --source")


def _check_tokenization(
    folder: Path, source: CheckpointSource | FolderSource, recipe: Recipe
) -> Check:
    if isinstance(source, FolderSource):
        return check_same_tokenizer(folder, source.folder.path)
    model, files = source.model, source.tokenizer_folder
    reference = Reference(files, source.checkpoint.config, model.family.chat) if files else None
    rows = model.architecture.vocabulary
    return check_tokenization(folder, source.tokenizer, reference, rows, approximate=recipe.legacy)


def _against_checkpoint(
    folder: MnnFolder, source: CheckpointSource, recipe: Recipe, passage: str
) -> tuple[Check, Loss]:
    model = source.model
    # A window may be longer than any text that is run here.
    for key, value in model_config(model.architecture).items():
        if folder.settings.get(key) != value:
            raise JaxconvError(f"`{key}` is {folder.settings.get(key)!r}, and should be {value!r}")
    stored = stored_model(regroup(model, choose_schemes(model, recipe, ()).kept), folder, recipe)
    trial = Trial(folder, passage)
    expected = trial.in_jax(stored)
    return trial.check_runtime(stored, expected), trial.loss(trial.in_jax(model), expected)


def _against_folder(
    folder: MnnFolder, source: FolderSource, recipe: Recipe, passage: str
) -> tuple[Check, Loss]:
    stored_model(source.modules, folder, recipe)
    trial = Trial(folder, passage)
    logits = trial.in_runtime(folder)
    detail = (
        "the weights are the source's, rounded, and MNN runs them; the graph is the source's own"
    )
    return Check(True, detail), trial.loss(trial.in_runtime(source.folder), logits)
