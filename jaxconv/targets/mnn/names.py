"""Names of files and operators: those of MNN's own exporter, which its tools look for."""

import re

from jaxconv.families.architecture import FINAL_NORM, HEAD

CONFIG_FILE, MODEL_CONFIG_FILE = "config.json", "llm_config.json"
GRAPH_FILE, WEIGHT_FILE = "llm.mnn", "llm.mnn.weight"
HIDDEN_STATES = "hidden_states"
_HEAD = "/lm/lm_head/Linear"


def linear_name(module: str) -> str:
    return _HEAD if module == HEAD else _path(module) + "/Linear"


def norm_name(module: str) -> str:
    return HIDDEN_STATES if module == FINAL_NORM else _path(module) + "/Norm"


def module_name(operator: str) -> str:
    """The reverse of the two above. Any other operator keeps its name."""
    if match := re.fullmatch(r"/(layers\..*)/(Linear|Norm)", operator):
        return match[1].replace("/", ".")
    return {_HEAD: HEAD, HIDDEN_STATES: FINAL_NORM}.get(operator, operator)


def _path(module: str) -> str:
    return "/" + re.sub(r"\.(?!\d)", "/", module)
