import json
import os

import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from tests.support.models import read_tensors
from tests.support.program import run_jaxconv


@pytest.fixture
def state(source):
    """The tensors of `source`, which is left without weights."""
    tensors = read_tensors(source)
    (source / "model.safetensors").unlink()
    return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]}


def test_shards_and_views_give_the_same_bytes_as_safetensors(llama, source, state, tmp_path):
    gate, up = (f"model.layers.0.mlp.{part}_proj.weight" for part in ("gate", "up"))
    state[gate], state[up] = torch.cat([state[gate], state[up]]).chunk(2)
    files = {name: f"pytorch_model-{int('layers.1' in name)}.bin" for name in state}
    for file in set(files.values()):
        torch.save({name: t for name, t in state.items() if files[name] == file}, source / file)
    (source / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    outputs = [
        jaxconv.convert(folder, tmp_path / f"{i}")
        for i, folder in enumerate([source, llama.folder])
    ]
    assert len({(result.output / "llm.mnn.weight").read_bytes() for result in outputs}) == 1


def test_a_pickle_that_would_run_code_is_refused(source, state, tmp_path, out):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(state | {"extra": MakesFolder()}, source / "pytorch_model.bin")
    with pytest.raises(JaxconvError, match="could run code"):
        jaxconv.convert(source, out)
    assert not (tmp_path / "ran").exists()


def test_files_that_cannot_be_streamed_are_named(source, state, out):
    path = source / "pytorch_model.bin"
    torch.save(state | {"lm_head.weight": state["lm_head.weight"].T.contiguous().T}, path)
    with pytest.raises(JaxconvError, match=r"lm_head\.weight is not contiguous"):
        jaxconv.convert(source, out)
    os.truncate(path, 100_000)
    with pytest.raises(JaxconvError, match=r"pytorch_model\.bin is cut off"):
        jaxconv.convert(source, out)


def test_without_pytorch_the_extra_is_named(source, state, out):
    torch.save(state, source / "pytorch_model.bin")
    result = run_jaxconv(
        "convert", source, "-o", out, before="import sys; sys.modules['torch'] = None"
    )
    assert result.returncode == 1
    assert "`torch` extra" in result.stderr
