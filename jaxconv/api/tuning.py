"""Between the target, which knows schemes and sizes, and calibration, which knows the model."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from jaxconv.api.planning import Draft
from jaxconv.api.source import FolderSource
from jaxconv.calibration.allocation import allocate
from jaxconv.calibration.calibrator import Calibrator
from jaxconv.calibration.sensitivity import group_of
from jaxconv.calibration.spool import Spool
from jaxconv.calibration.task import Task
from jaxconv.engine.run import Progress
from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import EMBEDDING, HEAD
from jaxconv.files import user_path
from jaxconv.model.model import Model, Origin
from jaxconv.recipe import Recipe, Rule, Settings
from jaxconv.scheme import Scheme
from jaxconv.sources.opened import CheckpointSource

_WIDTHS = range(2, 9)


def needing_model(source: CheckpointSource | FolderSource) -> CheckpointSource:
    if isinstance(source, FolderSource):
        raise JaxconvError(
            f"{source.folder.path} is an MNN folder, which cannot be run in JAX; use its source"
        )
    return source


def open_calibrator(
    source: CheckpointSource,
    calib: str | None,
    spool: Spool,
    device: str,
    progress: Progress | None,
) -> Calibrator:
    file = user_path(calib) if calib else None
    return Calibrator(source.model, source.tokenizer, file, spool, device, progress)


def tune(drafts: Sequence[Draft], calibrator: Calibrator, *, calibrate: bool = True) -> list[Draft]:
    """The drafts with their final recipes and, from one run for all, their calibrated tensors."""
    drafts = [replace(draft, recipe=_meet_target(draft, calibrator)) for draft in drafts]
    tasks = {number: task for number, draft in enumerate(drafts) if (task := _task_for(draft))}
    outcomes = calibrator.calibrate(list(tasks.values())) if calibrate else []
    calibrated = dict(zip(tasks, outcomes, strict=False))
    return [replace(draft, calibrated=calibrated.get(n)) for n, draft in enumerate(drafts)]


def _task_for(draft: Draft) -> Task | None:
    """With split adapters, every matrix keeps the scale that they were trained on."""
    model, recipe, split = needing_model(draft.source).model, draft.recipe, draft.split
    if not recipe.calibrated:
        return None
    if split and recipe.method == "awq":
        raise JaxconvError("awq rescales the layers that split adapters need; use gptq, or merge")
    chosen = draft.target.choose_schemes(model, recipe, ())
    skipped, schemes, copies = {EMBEDDING, *chosen.kept}, {}, {}
    first: dict[tuple[Origin, Scheme], str] = {}
    for module, scheme in chosen.matrices.items():
        if module not in skipped and not scheme.is_float:
            original = first.setdefault((model.origins[module], scheme), module)
            if original == module:
                schemes[module] = scheme
            else:
                copies[module] = original
    fixed = set(schemes) if split or model.architecture.repeats > 1 else set()
    if EMBEDDING not in chosen.matrices:
        fixed.add(HEAD)
        if HEAD in schemes:
            copies[EMBEDDING] = HEAD
    return Task(str(recipe.method), schemes, frozenset(fixed), copies) if schemes else None


def _meet_target(draft: Draft, calibrator: Calibrator) -> Recipe:
    """A recipe with rules in place of `target_bpw`. What the user fixed stays so."""
    target, recipe = draft.recipe.target_bpw, replace(draft.recipe, target_bpw=None)
    if target is None:
        return recipe
    model, choose_schemes = needing_model(draft.source).model, draft.target.choose_schemes
    if any(
        EMBEDDING in choose_schemes(model, replace(recipe, bits=b), ()).matrices for b in _WIDTHS
    ):
        recipe = replace(recipe, separate_embed=True)  # or its size would hang on the head's width
    groups = _groups(model)
    sizes: dict[str, Counter[int]] = defaultdict(Counter)
    for bits in _WIDTHS:
        tensors = replace(draft, recipe=replace(recipe, bits=bits), split=()).planned.plan.tensors
        for tensor in tensors:
            sizes[groups.get(tensor.name, "")][bits] += tensor.size
    weights = sum(math.prod(tensor.shape) for tensor in tensors)
    budget, least = int(target * weights / 8), sum(min(own.values()) for own in sizes.values())
    if least > budget:
        reachable = math.ceil(800 * least / weights) / 100
        raise JaxconvError(
            f"these options need {reachable} bits per weight or more; "
            "raise the target or the block, or lower `embed_bits`"
        )

    # Widths that the target stores alike count as the greatest of them.
    choices = {
        g: {b: s for s, b in {s: b for b, s in own.items()}.items()} for g, own in sizes.items()
    }
    measured: dict[str, float] = defaultdict(float)
    for pattern, group in {group_of(module): group for module, group in groups.items()}.items():
        measured[group] += calibrator.sensitivities[pattern]
    if recipe.calibrated:
        # Calibration gains most where rounding is worst. Take the root of each loss per byte.
        measured = {g: math.sqrt(loss * sizes[g][8]) for g, loss in measured.items()}
    widths = allocate(choices, measured, budget)
    chosen = {group_of(m): widths[g] for m, g in groups.items() if len(choices[g]) > 1}
    usual = _most_common(chosen.values())
    rules = [Rule(match, Settings(bits)) for match, bits in chosen.items() if bits != usual]
    calib = recipe.calib if recipe.calibrated else None
    return replace(recipe, bits=usual, calib=calib, rules=(*rules, *recipe.rules))


def _groups(model: Model) -> dict[str, str]:
    """For each matrix, the name of those that take a width together. A repeated layer is one."""
    first: dict[Origin, str] = {}
    return {
        module: group_of(first.setdefault(model.origins[module], module))
        for module, tensor in model.weights.items()
        if len(tensor.shape) == 2 and module != EMBEDDING
    }


def _most_common(widths: Iterable[int]) -> int | None:
    return next((bits for bits, _ in Counter(widths).most_common(1)), None)
