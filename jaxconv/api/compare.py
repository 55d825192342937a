"""`jaxconv.compare`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax

from jaxconv.api.planning import Draft
from jaxconv.api.source import open_source
from jaxconv.api.tuning import needing_model, open_calibrator, tune
from jaxconv.calibration.spool import temporary_spool
from jaxconv.comparison import measuring
from jaxconv.comparison.report import check_report, write_report
from jaxconv.comparison.specs import DEFAULT_SPECS, Candidate, Spec, parse_spec
from jaxconv.engine.devices import find_devices
from jaxconv.engine.run import Progress, rehearse
from jaxconv.engine.threads import Threads
from jaxconv.errors import JaxconvError, check_switches, explaining_os_errors
from jaxconv.files import user_path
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
    check_switches(force=force)
    specs = [schemes] if isinstance(schemes, str) else schemes or DEFAULT_SPECS
    candidates = [parse_spec(spec, calib) for spec in specs]
    _check_texts(candidates, text, calib)
    if report is not None:
        check_report(user_path(report), force)
    opened = needing_model(open_source(source, None, ()))
    if opened.model.family.media:
        candidates = [candidate.for_text() for candidate in candidates]
    drafts = [Draft(opened, candidate.target, candidate.recipe) for candidate in candidates]
    for draft in drafts:  # so that no scheme is refused after a long wait
        assert draft.planned
    windows = measuring.windows(opened.tokenizer, text)
    tell = progress or (lambda label, done, total: None)

    with ExitStack() as spools, jax.default_device(find_devices(device)[0]):
        tuned = dict(_tuned(drafts, spools, device, progress))
        rows, models = [], []
        for number, candidate in enumerate(candidates):
            tell("Converting", number, len(candidates))
            (draft, seconds), started = tuned[number], time.perf_counter()
            while overflowed := rehearse(draft.planned.plan, Threads(device)):
                draft = draft.widening(overflowed)
            planned, seconds = draft.planned, seconds + time.perf_counter() - started
            assert planned.written
            models.append(stored_view(*planned.written))
            total, errors = measuring.weight_errors(planned.written, models[-1], draft.calibrated)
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
        write_report(comparison, user_path(report))
    return comparison


def _tuned(
    drafts: Sequence[Draft], spools: ExitStack, device: str, progress: Progress | None
) -> Iterator[tuple[int, tuple[Draft, float]]]:
    """Each with the time that its calibration would take alone. Those of one text share a run."""
    waiting = {n: draft for n, draft in enumerate(drafts) if draft.recipe.needs_text}
    yield from ((n, (draft, 0.0)) for n, draft in enumerate(drafts) if n not in waiting)
    for calib in dict.fromkeys(draft.recipe.calib for draft in waiting.values()):
        spool, source = spools.enter_context(temporary_spool()), needing_model(drafts[0].source)
        calibrator = open_calibrator(source, calib, spool, device, progress)
        own = {n: draft for n, draft in waiting.items() if draft.recipe.calib == calib}
        for number, tuned in zip(own, tune(list(own.values()), calibrator), strict=True):
            seconds = calibrator.sampling_seconds
            seconds += calibrator.sensitivity_seconds if own[number].recipe.target_bpw else 0
            yield number, (tuned, seconds + (tuned.calibrated.seconds if tuned.calibrated else 0))


def _check_texts(
    candidates: Sequence[Candidate], text: str | Path | None, calib: str | Path | None
) -> None:
    used = {candidate.recipe.calib for candidate in candidates} - {None}
    if calib is not None and not used:
        raise JaxconvError("none of these schemes uses `calib`")
    if text and user_path(text).resolve() in {user_path(str(c)).resolve() for c in used}:
        raise JaxconvError(f"{text} is also the calibration text, which would flatter the results")


def _placed(result: SchemeResult, results: Sequence[SchemeResult]) -> SchemeResult:
    own = (result.size, result.loss.kl)
    others = {(other.size, other.loss.kl) for other in results} - {own}
    return replace(result, frontier=not any(size <= own[0] and kl <= own[1] for size, kl in others))
