"""Names of files and operators: those of MNN's own exporter, which its tools look for."""

import re
from pathlib import Path

from jaxconv.families.architecture import FINAL_NORM, HEAD
from jaxconv.files import user_path

CONFIG_FILE, MODEL_CONFIG_FILE = "config.json", "llm_config.json"
GRAPH_FILE, WEIGHT_FILE = "llm.mnn", "llm.mnn.weight"
BFLOAT16_EMBEDDING = "embeddings_bf16.bin"
HIDDEN_STATES = "hidden_states"
VISUAL, VOICES = "visual", "spk_dict"
TALKER, TALKER_EMBEDDING = "talker", "talker_embeddings_bf16.bin"
ENCODERS = {
    "is_visual": (VISUAL,),
    "is_audio": ("audio",),
    "has_talker": ("predit", "dit", "bigvgan", TALKER),
}
"""The graphs that each setting makes the runtime load."""
PICTURE_KEY = "jaxconv_picture"
"""How `chat` prepares a picture. The runtime does not read it."""
REPEAT = "#"
"""It comes before a count, in the names of further operators that read one weight."""
_HEAD = "/lm/lm_head/Linear"


def model_folder(path: str | Path) -> Path:
    """Users may give the config file that a conversion names, or its folder."""
    place = user_path(path)
    return place.parent if place.name == CONFIG_FILE and place.is_file() else place


def linear_name(module: str) -> str:
    return _HEAD if module == HEAD else _path(module) + "/Linear"


def norm_name(module: str) -> str:
    return HIDDEN_STATES if module == FINAL_NORM else _path(module) + "/Norm"


def module_name(operator: str) -> str:
    """The reverse of the two above. Any other operator keeps its name."""
    if match := re.fullmatch(r"/(layers\..*|thinker_to_talker_proj)/(Linear|Norm)", operator):
        return match[1].replace("/", ".")
    return {_HEAD: HEAD, HIDDEN_STATES: FINAL_NORM}.get(operator, operator.partition(REPEAT)[0])


def _path(module: str) -> str:
    return "/" + re.sub(r"\.(?!\d)", "/", module)
