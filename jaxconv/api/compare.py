"""`jaxconv.compare`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax

from jaxconv.api.planning import plan_source, until_it_fits
from jaxconv.api.source import CheckpointSource, open_source
from jaxconv.api.tuning import meet_target, needing_model, open_calibrator, task_for
from jaxconv.calibration.results import Calibrated
from jaxconv.calibration.spool import temporary_spool
from jaxconv.comparison import measuring
from jaxconv.comparison.report import check_report, write_report
from jaxconv.comparison.specs import DEFAULT_SPECS, Candidate, Spec, parse_spec
from jaxconv.engine.devices import find_device
from jaxconv.engine.run import Progress, rehearse
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.recipe import Recipe
from jaxconv.reports import Comparison, SchemeResult, bits_per_weight
from jaxconv.targets.codes import stored_view


@explaining_os_errors()
def compare(
    source: str | Path,
    schemes: Sequence[Spec] | None = None,
    *,
    text: str | Path | None = None,
    calib: str | Path | None = None,
    report: str | Path | None = None,
    device: str = "auto",
    force: bool = False,
    progress: Progress | None = None,
) -> Comparison:
    """Measure what each scheme would lose, writing no model.

    A scheme is a string as on the command line, or a mapping of `convert`'s options.
    """
    specs = [schemes] if isinstance(schemes, str) else schemes or DEFAULT_SPECS
    candidates = [parse_spec(spec, calib) for spec in specs]
    _check_texts(candidates, text, calib)
    if report is not None:
        check_report(Path(report).expanduser(), force)
    opened = needing_model(open_source(source, None, ()))
    for candidate in candidates:  # so that no scheme is refused after a long wait
        plan_source(opened, candidate.recipe, (), ())
    windows = measuring.windows(opened.model, opened.tokenizer, text)
    tell = progress or (lambda label, done, total: None)

    with ExitStack() as spools, jax.default_device(find_device(device)):
        recipes = [candidate.recipe for candidate in candidates]
        prepared = dict(_prepare(opened, recipes, spools, device, progress))
        rows, models = [], []
        for number, candidate in enumerate(candidates):
            tell("Converting", number, len(candidates))
            ready, started = prepared[number], time.perf_counter()
            replan = partial(plan_source, opened, ready.recipe, (), calibrated=ready.calibrated)
            planned = until_it_fits(replan(()), replan, partial(rehearse, device=device))
            seconds = ready.seconds + time.perf_counter() - started
            assert planned.written
            models.append(stored_view(*planned.written))
            total, errors = measuring.weight_errors(planned.written, models[-1], ready.calibrated)
            rows.append(
                partial(
                    SchemeResult,
                    scheme=candidate.label,
                    size=sum(planned.plan.sizes.values()),
                    bits_per_weight=bits_per_weight(planned.plan.tensors),
                    seconds=seconds,
                    weight_error=total,
                    tensor_errors=errors,
                    notes=planned.plan.notes,
                    command=candidate.command(source),
                )
            )
        losses = measuring.losses(opened.model, models, windows, partial(tell, "Measuring"))
    results = [row(loss=loss) for row, loss in zip(rows, losses, strict=True)]
    comparison = Comparison(str(source), [_placed(result, results) for result in results])
    if report is not None:
        write_report(comparison, Path(report).expanduser())
    return comparison


@dataclass(frozen=True)
class _Prepared:
    recipe: Recipe
    calibrated: Calibrated | None = None
    seconds: float = 0.0
    """What this scheme's calibration would take alone."""


def _prepare(
    source: CheckpointSource,
    recipes: Sequence[Recipe],
    spools: ExitStack,
    device: str,
    progress: Progress | None,
) -> Iterator[tuple[int, _Prepared]]:
    """Schemes with the same text are calibrated in one run."""
    yield from ((n, _Prepared(r)) for n, r in enumerate(recipes) if not r.needs_text)
    for calib in dict.fromkeys(recipe.calib for recipe in recipes if recipe.needs_text):
        spool = spools.enter_context(temporary_spool())
        calibrator = open_calibrator(source, Recipe(calib=calib), spool, device, progress)
        numbers = [n for n, r in enumerate(recipes) if r.needs_text and r.calib == calib]
        fitted = {n: meet_target(source, recipes[n], calibrator) for n in numbers}
        tasks = {n: task for n in numbers if (task := task_for(source.model, fitted[n]))}
        outcomes = dict(zip(tasks, calibrator.calibrate(list(tasks.values())), strict=True))
        for number in numbers:
            seconds = calibrator.sampling_seconds
            seconds += calibrator.sensitivity_seconds if recipes[number].target_bpw else 0
            if outcome := outcomes.get(number):
                yield number, _Prepared(fitted[number], outcome, seconds + outcome.seconds)
            else:
                yield number, _Prepared(fitted[number], None, seconds)


def _check_texts(
    candidates: Sequence[Candidate], text: str | Path | None, calib: str | Path | None
) -> None:
    used = {candidate.recipe.calib for candidate in candidates} - {None}
    if calib is not None and not used:
        raise JaxconvError("none of these schemes uses `calib`")
    if text and Path(text).expanduser().resolve() in {
        Path(str(c)).expanduser().resolve() for c in used
    }:
        raise JaxconvError(f"{text} is also the calibration text, which would flatter the results")


def _placed(result: SchemeResult, results: Sequence[SchemeResult]) -> SchemeResult:
    own = (result.size, result.loss.kl)
    others = {(other.size, other.loss.kl) for other in results} - {own}
    return replace(result, frontier=not any(size <= own[0] and kl <= own[1] for size, kl in others))
