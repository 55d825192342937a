import json
import shutil
import struct

import ml_dtypes
import numpy as np
import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.engine import threads
from tests.support.mnn import LOW_MEMORY, mnn_logits, operators, stored_weights
from tests.support.models import Tiny, cached_logits, relative_error
from tests.support.program import contents, run_jaxconv
from tests.support.sparse import write_sparse


@pytest.mark.parametrize("options", [{}, {"bits": 3, "block": 16}, {"bits": 16}], ids=str)
def test_bytes_do_not_depend_on_threads_or_tiles(tmp_path, monkeypatch, options):
    tiny = Tiny.build("qwen2", tmp_path / "source", intermediate_size=172, vocab_size=515)
    jaxconv.convert(tiny.folder, tmp_path / "default", **options)
    for count, tile in [(1, 1000), (7, 30_000)]:
        monkeypatch.setattr(threads, "usable_cores", lambda count=count: count)
        monkeypatch.setitem(threads.TILE_WEIGHTS, "cpu", tile)
        jaxconv.convert(tiny.folder, tmp_path / str(count), **options)
        assert contents(tmp_path / str(count)) == contents(tmp_path / "default")


def test_progress_rises_to_the_total(llama, out, monkeypatch):
    monkeypatch.setitem(threads.TILE_WEIGHTS, "cpu", 30_000)
    calls = []
    jaxconv.convert(llama.folder, out, progress=lambda *call: calls.append(call[1:]))
    total = sum(p.numel() for p in llama.model.parameters() if p.ndim == 2)
    assert len(calls) > 5
    assert calls == sorted(calls)
    assert calls[-1] == (total, total)


def test_a_device_that_is_absent_names_its_extra(llama, out):
    with pytest.raises(JaxconvError, match=r"no TPU.*`tpu` extra"):
        jaxconv.convert(llama.folder, out, device="tpu")


def test_more_rows_than_16_bits_can_count(tmp_path, out):
    tiny = Tiny.build("llama", tmp_path / "source", vocab_size=65_537, tie_word_embeddings=True)
    jaxconv.convert(tiny.folder, out)
    tiny.model.load_state_dict(
        {n: tiny.model.state_dict()[n].new_tensor(w) for n, w in stored_weights(out).items()}, False
    )
    tokens = [65_536, 3, 65_535]
    expected = cached_logits(tiny.model, tokens, 2)
    assert relative_error(mnn_logits(out, tokens=tokens, prompt=2), expected) < 1e-3
    assert relative_error(mnn_logits(out, LOW_MEMORY, tokens, 2), expected) < 0.1


def test_a_huge_head_past_4_gib_in_bounded_memory(tmp_path, out):
    rows, columns = 131_073, 4096
    row = np.linspace(-1, 1, columns).astype(ml_dtypes.bfloat16)
    sizes = {"vocab_size": rows, "hidden_size": columns, "intermediate_size": 90_112}
    write_sparse(tmp_path / "source", "llama", {"lm_head.weight": row}, **sizes)
    report_peak = """
import os
leave = os._exit
os._exit = lambda status: (print(open("/proc/self/status").read(), flush=True), leave(status))
"""
    arguments = ["--bits", 16, "--head-bits", 8, "--head-block", 0, "--embed-bits", 4, "--quiet"]
    try:
        result = run_jaxconv(
            "convert", tmp_path / "source", "-o", out, *arguments, before=report_peak
        )
        assert result.returncode == 0, result.stderr
        assert int(result.stdout.split("VmHWM:")[1].split()[0]) < 530 * 1024

        (head,) = (op["main"] for op in operators(out) if op["name"] == "/lm/lm_head/Linear")
        start, size, scales = head["external"][:3]
        assert start > 2**32
        assert jaxconv.inspect(out).tensors[-2].offset == start
        stored = np.memmap(out / "llm.mnn.weight", np.uint8, "r", start)
        assert struct.unpack("<B2I", stored[:9]) == (2, rows, columns)
        offset, scale = stored[size + scales - 4 :].view(np.float16).astype(np.float32)
        restored = (stored[size - columns : size] - 128.0) * scale + offset
        assert abs(restored - row.astype(np.float32)).max() <= scale * 0.51
        assert json.loads((out / "llm_config.json").read_text())["tie_embeddings"]["quant_bit"] == 4
    finally:
        shutil.rmtree(out, ignore_errors=True)
