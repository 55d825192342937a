"""Huge checkpoints that take no room: files with holes, which read as zeros."""

import json
import math
import struct

import torch
import transformers

from tests.support.models import SIZES
from tests.support.tokenizers import write_byte_level


def write_sparse(folder, model_type, last_rows, **settings):
    """All zeros, but for the last row of each tensor in `last_rows`."""
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    header, end = {}, 0
    for name, parameter in model.named_parameters():
        start, end = end, end + 2 * math.prod(parameter.shape)
        header[name] = {"dtype": "BF16", "shape": parameter.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()

    config.save_pretrained(folder)
    write_byte_level(folder)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
        for name, row in last_rows.items():
            file.seek(8 + len(text) + header[name]["data_offsets"][1] - row.nbytes)
            file.write(row.tobytes())
