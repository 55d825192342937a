"""`jaxconv.load`."""

from pathlib import Path

from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.families.registry import identify
from jaxconv.model.binding import bind
from jaxconv.model.runner import Runner
from jaxconv.sources.locate import open_checkpoint
from jaxconv.targets.mnn.names import model_folder
from jaxconv.targets.mnn.reader import MnnFolder


@explaining_os_errors()
def load(source: str | Path, *, stream: bool | None = None) -> Runner:
    """A model that runs in JAX. With `stream`, only one layer is in memory at a time."""
    if MnnFolder.is_at(model_folder(source)):
        raise JaxconvError(f"{source} is an MNN folder, which does not say what model it holds")
    return Runner(bind(open_checkpoint(source, check_config=identify)), stream=stream)
