"""What a format provides for writing. `jaxconv.targets.NAME.plan` defines each as `TARGET`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from jaxconv.engine.plan import Plan
from jaxconv.errors import JaxconvError
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.codes import Schemes

FORMATS = ("mnn", "gguf", "ggmf", "onnx", "trtllm")
Manifest = Mapping[str, Any]


@dataclass(frozen=True)
class Target:
    name: str
    options: Collection[str]
    """Those of a recipe that it takes."""
    choose_schemes: Callable[[Model, Recipe, Collection[str]], Schemes]
    """The last argument names the modules that an earlier run found to overflow."""
    plan: Callable[[CheckpointSource, Schemes, Recipe, Manifest], Plan]
    """The source's model is as it will be stored. The manifest is for a file that holds its own."""
    is_file: bool = False
    """Whether the output is the plan's entry alone."""

    def check_name(self, output: str | Path) -> None:
        """A name can show that another kind of output was meant."""
        meant = Path(output).suffix.lower().removeprefix(".")
        if meant in ("gguf", "onnx") and meant != self.name:
            raise JaxconvError(f"{output} would hold {self.name}; add --to {meant}, or rename it")
        if self.is_file and str(output).endswith("/"):
            raise JaxconvError(f"{output} is a folder, and this format is one file; name the file")

    def lacks_sm(self, recipe: Recipe) -> bool:
        return "sm" in self.options and recipe.sm is None

    def refuse_other_options(self, recipe: Recipe) -> None:
        for option in recipe.document().keys() - {*self.options, "text_only"}:
            takers = [name for name in FORMATS if option in find_target(name).options]
            raise JaxconvError(
                f"`{option}` does not apply to {self.name}; it is for --to {' or '.join(takers)}"
            )


def find_target(name: str) -> Target:
    if name not in FORMATS:
        raise JaxconvError(f"`to` must be one of {', '.join(FORMATS)}, not {name!r}")
    target: Target = import_module(f"jaxconv.targets.{name}.plan").TARGET
    return target
