"""One conversion as the user asked for it, checked as far as can be without its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxconv.api.source import FolderSource, open_source
from jaxconv.errors import JaxconvError, check_switches
from jaxconv.files import user_path
from jaxconv.manifest import new_manifest
from jaxconv.recipe import Recipe
from jaxconv.sources.lora import Lora, Request, open_requests
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.mnn.names import model_folder
from jaxconv.targets.mnn.reader import MnnFolder
from jaxconv.targets.target import Target, find_target


@dataclass(frozen=True)
class Order:
    source: str | Path
    output: Path
    target: Target
    recipe: Recipe
    tokenizer: str | Path | None
    merged: Sequence[Request]
    split: Sequence[Request]
    force: bool

    @classmethod
    def parse(
        cls,
        source: str | Path,
        output: str | Path,
        *,
        to: str = "mnn",
        recipe: str | Path | Mapping[str, Any] | None = None,
        tokenizer: str | Path | None = None,
        lora: Lora = None,
        lora_split: bool = False,
        lora_scale: float | None = None,
        force: bool = False,
        **options: Any,
    ) -> "Order":
        """`options` are those that a recipe can hold."""
        check_switches(force=force, lora_split=lora_split)
        target, chosen = find_target(to), Recipe.load(recipe, options)
        target.check_name(output)
        target.refuse_other_options(chosen)
        requests = open_requests(lora, lora_scale)
        if not requests and (lora_split or lora_scale is not None):
            raise JaxconvError(f"--lora-{'split' if lora_split else 'scale'} needs --lora")
        if lora_split and to != "mnn":
            raise JaxconvError(f"{to} takes merged adapters only; drop --lora-split")
        merged, split = ([], requests) if lora_split else (requests, [])
        place = user_path(output)
        return cls(source, place, target, chosen, tokenizer, merged, split, force)

    @property
    def only_adds_adapters(self) -> bool:
        """To an MNN folder whose weights stay as they are."""
        plain = self.recipe == Recipe() and not self.tokenizer
        return bool(self.split) and plain and MnnFolder.is_at(model_folder(self.source))

    def open(self) -> CheckpointSource | FolderSource:
        return open_source(self.source, self.tokenizer, [each.adapter for each in self.merged])

    def manifest(
        self,
        revision: str | None,
        recipe: Recipe,
        files: Sequence[str] = (),
        split: Sequence[dict[str, Any]] = (),
        altered_modules: Sequence[str] = (),
    ) -> dict[str, Any]:
        """`recipe` is the final one, in which rules have replaced any target size."""
        return new_manifest(
            self.target.name,
            str(self.source),
            revision,
            recipe,
            files,
            tokenizer=self.tokenizer and str(self.tokenizer),
            adapters=[*(request.record() for request in self.merged), *split],
            altered_modules=altered_modules,
            asked=self.recipe.document() if recipe != self.recipe else None,
        )
