"""`adapter_config.json`: each module's scale, and the settings that cannot be honoured."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.files import read_settings

CONFIG_FILE = "adapter_config.json"

_IMPLEMENTED = {
    *("peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora"),
    *("modules_to_save", "ensure_weight_tying", "init_lora_weights"),
}
# The saved tensors show what these chose.
_EVIDENT = {
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("bias", "lora_bias", "fan_in_fan_out", "modules_to_tie", "target_modules_to_tie"),
}
_INERT = {
    *("auto_mapping", "base_model_name_or_path", "revision", "task_type", "peft_version"),
    *("inference_mode", "lora_dropout", "runtime_config", "megatron_core", "megatron_config"),
    *("qalora_group_size", "eva_config", "loftq_config", "corda_config", "merge_weights"),
    *("lora_dtype", "lorap_lr_ratio", "lorap_emb_lr"),
}
# The others (PiSSA, OLoRA, LoftQ, ...) change the base before training starts.
_BASE_KEEPING_STARTS = (None, True, False, "gaussian", "eva", "orthogonal", "mica", "nora")


class Settings:
    def __init__(self, folder: Path) -> None:
        self._path = folder / CONFIG_FILE
        self._values = read_settings(self._path)
        self._refuse_unsupported()
        self.dora = self._typed("use_dora", bool)
        self.tied = self._typed("ensure_weight_tying", bool)
        """Whether what was trained for a tied embedding also serves the head."""

    def rank(self, module: str) -> float:
        return self._number("r", "rank_pattern", module)

    def scale(self, module: str) -> float:
        rank = self.rank(module)
        divisor = math.sqrt(rank) if self._typed("use_rslora", bool) else rank
        return self._number("lora_alpha", "alpha_pattern", module) / divisor

    def trained_whole(self, module: str) -> bool:
        return any(module.endswith(str(name)) for name in self._typed("modules_to_save", list))

    def _refuse_unsupported(self) -> None:
        if (kind := self._values.get("peft_type")) != "LORA":
            raise self._error("peft_type", f"is {kind!r}; only LORA is supported")
        if (start := self._values.get("init_lora_weights")) not in _BASE_KEEPING_STARTS:
            raise self._error(
                "init_lora_weights",
                f"is {start!r}, which trains against a modified base; save the adapter with "
                "PEFT's `path_initial_model_for_weight_conversion`, or merge it there",
            )
        for key in sorted(self._values.keys() - _IMPLEMENTED - _EVIDENT - _INERT):
            if self._values[key]:
                raise self._error(key, "is not supported; merge the adapter with PEFT")

    def _number(self, key: str, patterns_key: str, module: str) -> float:
        """The first pattern that matches the name, or its end after a dot, overrides `key`."""
        value = self._values.get(key, 8)
        patterns: Mapping[str, Any] = self._typed(patterns_key, dict)
        for pattern, override in patterns.items():
            try:
                matches = re.match(rf"(.*\.)?({pattern})$", module)
            except re.error as error:
                raise self._error(patterns_key, f"has a bad pattern {pattern!r}: {error}") from None
            if matches:
                key, value = patterns_key, override
                break
        if type(value) not in (int, float) or not abs(value) < 2**31:
            raise self._error(key, f"must give a number, not {value!r}")
        return float(value)

    def _typed(self, key: str, kind: type) -> Any:
        value = self._values.get(key)
        if value is not None and not isinstance(value, kind):
            raise self._error(key, f"must be a {kind.__name__}, not {value!r}")
        return value or kind()

    def _error(self, key: str, problem: str) -> JaxconvError:
        return JaxconvError(f"{self._path}: `{key}` {problem}")
