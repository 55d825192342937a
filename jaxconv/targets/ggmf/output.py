"""A ggmf file that exists."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxconv.engine.staging import FILE_MARK
from jaxconv.manifest import parse_manifest
from jaxconv.reports import TensorInfo
from jaxconv.targets.ggmf.format import MAGIC, list_tensors
from jaxconv.targets.output import Output


class GgmfOutput(Output):
    format = "ggmf"

    @staticmethod
    def is_at(path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC

    @cached_property
    def manifest(self) -> dict[str, Any] | None:
        """The format has no room for it, so it lasts only as long as the file's attributes do."""
        try:
            return parse_manifest(self.path, os.getxattr(self.path, FILE_MARK))
        except (AttributeError, OSError):
            return None

    def tensors(self) -> list[TensorInfo]:
        return list_tensors(self.path)
