"""Running an output in MNN, and a plain reader of its weights that shares no code with ours."""

import json
import re
import subprocess
import sys

import ml_dtypes
import numpy as np

from jaxconv.targets.mnn.runtime import EXACT, Runtime
from tests.support.models import PROMPT, TOKENS

LOW_MEMORY = {"all_logits": True}


def low_memory_error(bits):
    """In its default mode the runtime rounds activations to 8 bits. Misread weights score over 1.

    One bit keeps only each block's extremes, and that model magnifies the rounding.
    """
    return 0.4 if bits == 1 else 0.1


def mnn_logits(folder, settings=EXACT, tokens=TOKENS, prompt=PROMPT):
    """From one prefill, then from cached decoding."""
    runtime = Runtime(folder, settings | {"thread_num": 1})  # more would spin against other tests
    steps = [tokens[:prompt], *([token] for token in tokens[prompt:])]
    return np.concatenate([runtime.logits(step) for step in steps])


def mnnconvert(folder, *arguments):
    """MNN's bare converter: importing MNN.tools would install packages and send telemetry."""
    script = "import sys, _tools; _tools.mnnconvert(sys.argv)"
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=folder, check=True)


def convert_json_graph(folder):
    """Replace llm.mnn by what MNN's converter makes of llm.mnn.json."""
    (folder / "llm.mnn").unlink()
    mnnconvert(folder, "-f", "JSON", "--modelFile", "llm.mnn.json", "--MNNModel", "llm.mnn")


def operators(folder):
    return json.loads((folder / "llm.mnn.json").read_text())["oplists"]


def stored_weights(folder):
    """Every matrix as float32, under the name that a Llama in transformers gives it."""
    data = (folder / "llm.mnn.weight").read_bytes()
    weights = {}
    for op in operators(folder):
        if op["type"] == "Convolution":
            name = re.sub(r"^/lm/|^/|/Linear$", "", op["name"]).replace("/", ".")
            weights[f"{'model.' * (name != 'lm_head')}{name}.weight"] = _matrix(data, op["main"])

    config = json.loads((folder / "llm_config.json").read_text())
    shape, lookup = weights["lm_head.weight"].shape, config.get("tie_embeddings")
    if isinstance(lookup, list):
        lookup = {"alpha_offset": lookup[1], "quant_bit": lookup[3], "quant_block": lookup[4]}
    if "embedding_file" not in config:
        embedding = weights["lm_head.weight"]
    elif not lookup or lookup["quant_bit"] == 16:
        dtype = np.float16 if lookup else ml_dtypes.bfloat16
        embedding = np.fromfile(folder / config["embedding_file"], dtype).astype(np.float32)
    else:
        table = (folder / config["embedding_file"]).read_bytes()
        dtype = "f2" if lookup.get("alpha_dtype") == "fp16" else "f4"
        alpha = np.frombuffer(table[lookup["alpha_offset"] :], dtype)
        paired = alpha.size == 2 * np.prod(shape) // (lookup["quant_block"] or shape[1])
        embedding = _dequantize(table, lookup["quant_bit"], np.prod(shape), alpha, paired)
    return weights | {"model.embed_tokens.weight": embedding.reshape(shape)}


def _matrix(data, main):
    shape = main["common"]["outputCount"], main["common"]["inputCount"]
    start, size, alpha_size = main["external"][:3]
    record, quan = data[start : start + size], main.get("quanParameter")
    if quan is None or quan["type"] == 3:
        return np.frombuffer(record, "f2" if quan else "f4").astype(np.float32).reshape(shape)
    header = 9 if quan["shapeInt32"] else 5
    levels = record[header] or 256
    dtype = "f2" if quan["scaleStorage"] == "FP16" else "f4"
    alpha = np.frombuffer(data[start + size : start + size + alpha_size], dtype)
    codes, bits = record[header + 1 + levels :], levels.bit_length() - 1
    return _dequantize(codes, bits, np.prod(shape), alpha, quan["readType"] != 0).reshape(shape)


def _dequantize(stream, bits, count, alpha, paired):
    digits = np.unpackbits(np.frombuffer(stream, np.uint8))[: count * bits].reshape(count, bits)
    codes = (digits @ (1 << np.arange(bits)[::-1]) - 2 ** (bits - 1)).astype(np.float32)
    alpha = alpha.astype(np.float32).reshape(-1, 1 + paired)
    return codes.reshape(len(alpha), -1) * alpha[:, -1:] + (alpha[:, :1] if paired else 0)
