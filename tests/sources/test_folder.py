import json
import struct

import pytest
import torch
from safetensors.torch import save_file

import jaxconv
from jaxconv import JaxconvError
from jaxconv.sources import safetensors
from tests.support.models import edit_json, read_tensors

INDEX = "model.safetensors.index.json"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def weights(folder, out):
    jaxconv.convert(folder, out)
    return (out / "llm.mnn.weight").read_bytes()


@pytest.fixture
def sharded(source):
    tensors = read_tensors(source)
    (source / "model.safetensors").unlink()
    files = {n: "extra.safetensors" if "mlp" in n else "first.safetensors" for n in tensors}
    for file in set(files.values()):
        save_file({n: t for n, t in tensors.items() if files[n] == file}, source / file)
    (source / INDEX).write_text(json.dumps({"weight_map": files}))
    return source


def test_the_index_decides(llama, sharded, tmp_path):
    save_file({"tok_embeddings.weight": torch.ones(4, 4)}, sharded / "consolidated.safetensors")
    assert weights(sharded, tmp_path / "a") == weights(llama.folder, tmp_path / "b")


def test_shards_may_be_links_as_in_the_hub_cache(llama, sharded, tmp_path):
    blob = (sharded / "extra.safetensors").rename(tmp_path / "blob")
    (sharded / "extra.safetensors").symlink_to(blob)
    assert weights(sharded, tmp_path / "a") == weights(llama.folder, tmp_path / "b")


@pytest.mark.parametrize("name", ["../outside.safetensors", "/outside.safetensors", "a/../../b"])
def test_the_index_cannot_leave_its_folder(sharded, out, name):
    edit_json(sharded / INDEX, weight_map={"model.norm.weight": name})
    with pytest.raises(JaxconvError, match="outside its folder"):
        jaxconv.convert(sharded, out)


def with_header(header):
    text = json.dumps(header).encode()
    return lambda data: struct.pack("<Q", len(text)) + text + bytes(64)


def entry(shape, start, stop, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: None, "is missing"),
        (lambda data: data[:-1], "is cut off"),
        (lambda data: data[:100], "is cut off"),
        (lambda data: b"", "is cut off"),
        (lambda data: LFS, "is a Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html><html>", "is not a safetensors file"),
        (lambda data: struct.pack("<Q", 2**40) + data[8:], "over the limit"),
        (lambda data: data[:20] + b"\xff" + data[21:], "damaged header"),
        (with_header({"a": entry([3], 0, 8)}), "damaged header entry for tensor a"),
        (with_header({"a": entry([-1, -2], 0, 8)}), "damaged header entry"),
        (with_header({"a": entry([2], 0, 8, "C64")}), "unsupported type C64"),
        (with_header({"a": entry([2], 0, 8), "b": entry([2], 4, 12)}), "overlaps"),
        (with_header({"a": entry([2], 0, 8)}), "lacks tensor"),
    ],
)
def test_a_bad_shard_is_named_with_the_cause(sharded, out, damage, cause):
    shard = sharded / "extra.safetensors"
    data = damage(shard.read_bytes())
    shard.unlink() if data is None else shard.write_bytes(data)
    with pytest.raises(JaxconvError, match=rf"extra\.safetensors.*{cause}"):
        jaxconv.convert(sharded, out, dry_run=True)


def test_the_tensor_count_is_limited(source, out, monkeypatch):
    monkeypatch.setattr(safetensors, "MAX_TENSORS", 10)
    with pytest.raises(JaxconvError, match="lists 20 tensors; the limit is 10"):
        jaxconv.convert(source, out)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "must hold a JSON object"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (LFS, "Git LFS pointer"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "nested deeper"),
        (b"[" * 100_000, "nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_is_named_with_the_cause(source, out, text, cause):
    (source / "config.json").write_bytes(text)
    with pytest.raises(JaxconvError, match=rf"config\.json.*{cause}"):
        jaxconv.convert(source, out)


def test_files_saved_on_windows_in_a_folder_with_an_odd_name(llama, sharded, tmp_path):
    folder = sharded.rename(tmp_path / "模型 [v2] é")
    for path in folder.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert weights(folder, tmp_path / "输出") == weights(llama.folder, tmp_path / "b")


def test_a_source_that_does_not_exist(tmp_path, out):
    with pytest.raises(JaxconvError, match="neither a folder nor a hub id"):
        jaxconv.convert(str(tmp_path / "absent"), out)
