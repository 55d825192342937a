"""Random GPTQ and GGUF sources with the shapes of a float checkpoint."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

GROUP = 128


def generate(source: Path, parent: Path, kind: str) -> Path:
    """`kind` is `gptq-BITS`, perhaps with `-act-order`, or a GGML type such as `Q4_K`."""
    target = parent / (kind if kind.startswith("gptq") else f"{kind}.gguf")
    command = [sys.executable, "-m", "bench.quantized_checkpoints", source, target, kind]
    subprocess.run(command, check=True)  # type: ignore[arg-type]
    return target


@cache
def _noise(rows: int, size: int) -> Any:
    import numpy as np

    return np.random.default_rng(0).integers(0, 256, (rows, size), np.uint8)


def _write_gptq(source: Path, folder: Path, bits: int, act_order: bool) -> None:
    import numpy as np
    from safetensors.numpy import save_file

    from jaxconv.sources.folder import read_tensors

    tensors = {}
    for name, tensor in read_tensors(source).items():
        if not name.endswith("_proj.weight"):
            tensors[name] = tensor.read(0, tensor.rows)[0].reshape(tensor.shape).astype(np.float16)
            continue
        (rows, columns), module = tensor.shape, name.removesuffix("weight")
        groups = np.arange(columns, dtype=np.int32) // GROUP
        zeros = 0xFFFFFFFF // (2**bits - 1) * (2 ** (bits - 1) - 1)
        tensors |= {
            f"{module}qweight": _noise(columns * bits // 32, 4 * rows).view(np.int32),
            f"{module}qzeros": np.full((columns // GROUP, rows * bits // 32), zeros, np.int32),
            f"{module}scales": np.full((columns // GROUP, rows), 0.1 / 2**bits, np.float16),
            f"{module}g_idx": np.random.default_rng(0).permutation(groups) if act_order else groups,
        }
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    settings = {"bits": bits, "group_size": GROUP, "sym": True, "desc_act": act_order}
    (folder / "quantize_config.json").write_text(json.dumps(settings))
    save_file(tensors, folder / "model.safetensors")


def _write_gguf(source: Path, path: Path, kind: str) -> None:
    import gguf
    import numpy as np

    from jaxconv.sources.folder import read_folder
    from tests.support.gguf_files import TYPES, gguf_names, save_gguf

    checkpoint, tensors = read_folder(source), {}
    span, size = gguf.GGML_QUANT_SIZES[TYPES[kind]]
    rename = gguf_names(checkpoint.config, "llama")
    # With these bits clear in every byte, whichever two hold a scale make a small number.
    blocks = cache(lambda rows, columns: _noise(rows, columns // span * size) & 0x9F)
    for name, tensor in checkpoint.tensors.items():
        if len(tensor.shape) == 1:
            tensors[rename(name)] = np.ones(tensor.shape, np.float32), TYPES.F32
        else:
            tensors[rename(name)] = blocks(*tensor.shape), TYPES[kind]
    save_gguf(source, path, "llama", tensors, {"tokenizer.ggml.pre": "smollm"})


if __name__ == "__main__":
    source, target, kind = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
    if kind.startswith("gptq"):
        _write_gptq(source, target, int(kind.split("-")[1]), kind.endswith("act-order"))
    else:
        _write_gguf(source, target, kind)
