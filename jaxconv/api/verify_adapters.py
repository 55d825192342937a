"""The part of `verify` that runs an MNN folder's split adapters."""

from collections.abc import Callable, Iterator

from jaxconv.api.recorded import Inputs
from jaxconv.errors import JaxconvError
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.reports import Check
from jaxconv.sources.lora import Adapter
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.fresh import ModelHost
from jaxconv.targets.mnn.lora.matching import Host
from jaxconv.targets.mnn.output import MnnOutput
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.verification.adapters import check_adapter
from jaxconv.verification.logits import Trial

Base = tuple[Checkpoint, Model]
"""The source, and the model that the folder stores."""


def check_split(trial: Trial, inputs: Inputs, base: Base | None) -> Iterator[Check]:
    """One that there is nothing to compare with must still run."""
    for record, place in (each for each in inputs.adapters() if each[0].file):
        output = MnnOutput(inputs.output, record.file)
        adapter, lack = None, "the source is an MNN folder"
        try:
            adapter = inputs.adapter(record, place) if base else None
        except JaxconvError as error:
            if place:
                raise
            lack = str(error)
        if base and adapter:
            check = _compare(trial.on(output), inputs, base, adapter)
            yield Check(check.passed, f"with {record.file}, {check.detail}")
        else:
            trial.in_runtime(output, exact=False)
            yield Check(True, f"{record.file} runs, but is compared with nothing: {lack}")


def _compare(trial: Trial, inputs: Inputs, base: Base, adapter: Adapter) -> Check:
    hosts: list[Callable[[], Host]] = [
        lambda: ModelHost(*base),
        lambda: FolderHost(MnnFolder.open(inputs.output), inputs.manifest),
    ]
    return check_adapter(trial, base[1], adapter, hosts)
