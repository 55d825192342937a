import json
import os
import shutil

import pytest
import torch
from tokenizers import Tokenizer

import jaxconv
from jaxconv import JaxconvError
from jaxconv.cli.app import run
from jaxconv.targets.mnn import flatbuffer
from jaxconv.verification.text import DEFAULT_TEXT
from tests.support.adapters import Tuned
from tests.support.cases import BUILDERS
from tests.support.gguf_files import llama_cpp, write_gguf
from tests.support.mnn import stored_weights
from tests.support.models import Tiny, edit_json
from tests.support.quantized import write_gptq


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    tiny = Tiny.build("qwen2", tmp_path_factory.mktemp("source"), tie_word_embeddings=True)
    edit_json(tiny.folder / "generation_config.json", eos_token_id=[2, 9])
    return tiny


@pytest.fixture
def out(tiny, out):
    jaxconv.convert(tiny.folder, out)
    return out


def test_a_sound_output_passes_and_its_loss_is_that_in_transformers(tiny, out, capfd):
    assert run(["verify", str(out), "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    assert report["tokenization"]["passed"] and report["conversion"]["passed"]

    tokens = Tokenizer.from_file(str(tiny.folder / "tokenizer.json")).encode(DEFAULT_TEXT).ids
    source, stored = (
        torch.tensor(tiny.logits(weights, tokens[:1024])[:-1]).log_softmax(-1)
        for weights in (None, stored_weights(out))
    )
    following = torch.tensor(tokens[1:1024])
    low, high = report["loss"].pop("kl_interval")
    assert low < report["loss"]["kl"] < high < 2 * low
    assert report["loss"] == pytest.approx(
        {
            "tokens": len(source),
            "kl": (source.exp() * (source - stored)).sum(-1).mean().item(),
            "top1_agreement": (source.argmax(-1) == stored.argmax(-1)).float().mean().item(),
            "perplexity": torch.nn.functional.nll_loss(stored, following).exp().item(),
            "source_perplexity": torch.nn.functional.nll_loss(source, following).exp().item(),
        },
        rel=5e-3,
    )


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("qwen3_moe", {"bits": 8, "embed_bits": 4}),
        ("gemma3_text", {"bits": 3, "sym": True}),
        ("llama odd sizes", {"bits": 5}),
        ("mobilellm", {"bits": 16}),
        ("phi head norms", {"runtime": "3.4"}),
    ],
)
def test_other_families_and_schemes_pass(case, options, tmp_path):
    jaxconv.convert(BUILDERS[case](tmp_path / "source").folder, tmp_path / "other", **options)
    result = jaxconv.verify(tmp_path / "other")
    assert result.passed, result


def test_quantized_and_adapted_sources_pass(llama, source, tmp_path):
    write_gptq(source, shuffled=True, desc_act=True)
    floats, blocks = write_gguf(llama.folder, tmp_path / "f.gguf"), tmp_path / "q.gguf"
    llama_cpp("llama-quantize", "--pure", floats, blocks, "Q5_1", 1)
    adapter = Tuned.build(llama.model, tmp_path / "adapter").folder
    for place, scheme, lora in (
        (source, "4-bit", None),
        (blocks, "5-bit", None),
        (source, "4-bit", adapter),
    ):
        assert sum(scheme in tensor.scheme for tensor in jaxconv.inspect(place).tensors) >= 14
        jaxconv.convert(place, tmp_path / "other", lora=lora, force=True)
        result = jaxconv.verify(tmp_path / "other")
        assert result.passed, result
        assert (result.loss.kl > 1e-3) == bool(lora)


def edit_graph(out, change):
    net = json.loads((out / "llm.mnn.json").read_text())
    change({op["name"]: op for op in net["oplists"]})
    (out / "llm.mnn").write_bytes(flatbuffer.encode(net))


def up(ops, layer):
    return ops[f"/layers.{layer}/mlp/up_proj/Linear"]


def swap_offsets(out):
    def change(ops):
        up(ops, 0)["main"], up(ops, 1)["main"] = up(ops, 1)["main"], up(ops, 0)["main"]

    edit_graph(out, change)


def swap_layers_with_their_names(out):
    """Every weight is still where its name says, so only the logits can tell."""

    def change(ops):
        for key in ("main", "name"):
            up(ops, 0)[key], up(ops, 1)[key] = up(ops, 1)[key], up(ops, 0)[key]

    edit_graph(out, change)


def swap_bytes(out):
    first, second = (t for t in jaxconv.inspect(out).tensors if t.name.endswith("up_proj"))
    data = bytearray((out / "llm.mnn.weight").read_bytes())
    a, b = (slice(t.offset, t.offset + t.size) for t in (first, second))
    data[a], data[b] = data[b], data[a]
    (out / "llm.mnn.weight").write_bytes(data)


def flip_one_byte(out):
    data = bytearray((out / "llm.mnn.weight").read_bytes())
    data[2000] ^= 0x88
    (out / "llm.mnn.weight").write_bytes(data)


def shift_an_offset(out):
    def change(ops):
        up(ops, 1)["main"]["external"][0] += 4

    edit_graph(out, change)


def shift_the_embedding(out):
    lookup = json.loads((out / "llm_config.json").read_text())["tie_embeddings"]
    shifted = {key: lookup[key] - 64 for key in ("weight_offset", "alpha_offset")}
    edit_json(out / "llm_config.json", tie_embeddings=lookup | shifted)


def change_the_rope_base(out):
    def change(ops):
        (table,) = (op["main"] for op in ops.values() if op.get("main", {}).get("dims") == [32])
        table["float32s"] = [12000 ** (-i / 16) for i in range(16)] * 2

    edit_graph(out, change)


def drop_a_stop_token(out):
    magic, counts, ids, rest = (out / "tokenizer.mtok").read_bytes().split(b"\n", 3)
    ids = b" ".join(b"2" if token == b"9" else token for token in ids.split())
    (out / "tokenizer.mtok").write_bytes(b"\n".join([magic, counts, ids, rest]))


def change_the_template(out):
    edit_json(out / "llm_config.json", jinja={"chat_template": "{{ messages[0].content }}"})


@pytest.mark.parametrize(
    ("damage", "check", "detail"),
    [
        (swap_offsets, "conversion", "weights of layers.0.mlp.up_proj are not the source's"),
        (swap_layers_with_their_names, "conversion", "in float32 (over"),
        (swap_bytes, "conversion", "weights of layers.0.mlp.up_proj are not the source's"),
        (flip_one_byte, "conversion", "2 weights of layers.0.self_attn.q_proj"),
        (shift_an_offset, "conversion", "layers.1.mlp.up_proj is damaged"),
        (shift_the_embedding, "conversion", "MNN"),
        (change_the_rope_base, "conversion", "in float32 (over"),
        (lambda out: os.truncate(out / "llm.mnn.weight", 5000), "conversion", "is cut off"),
        (drop_a_stop_token, "tokenization", "does not stop at token 9"),
        (change_the_template, "tokenization", "a chat prompt is"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_damage_is_found(out, damage, check, detail):
    damage(out)
    result = jaxconv.verify(out)
    assert not result.passed
    assert not getattr(result, check).passed
    assert detail in getattr(result, check).detail
    assert check == "conversion" or result.conversion.passed


def test_a_fault_exits_with_1(out, capfd):
    edit_json(out / "llm_config.json", attention_type="mix", sliding_window=4096)
    assert run(["verify", str(out)]) == 1
    assert "Conversion: FAILED: `attention_type` is 'mix'" in capfd.readouterr().out


def test_a_source_that_has_moved_and_a_text_of_ones_own(tiny, tmp_path):
    jaxconv.convert(tiny.copy(tmp_path / "gone"), tmp_path / "other")
    shutil.rmtree(tmp_path / "gone")
    with pytest.raises(JaxconvError, match="--source"):
        jaxconv.verify(tmp_path / "other")
    text = tmp_path / "text.txt"
    text.write_text("short")
    with pytest.raises(JaxconvError, match="too short"):
        jaxconv.verify(tmp_path / "other", source=tiny.folder, text=text)
    text.write_text("one two three " * 2000)
    assert jaxconv.verify(tmp_path / "other", source=tiny.folder, text=text).loss.tokens == 1023


def test_what_it_was_made_from_is_found_from_any_folder(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    llama.copy("model"), llama.copy("words"), Tuned.build(llama.model, tmp_path / "tuned")
    jaxconv.convert("model", "made/it", tokenizer="words", lora="tuned")
    jaxconv.convert("model", "made/model", bits=8)  # which is not the source
    monkeypatch.chdir("made")
    assert jaxconv.verify("it").passed
    (tmp_path / "tuned").rename(tmp_path / "moved")
    with pytest.raises(JaxconvError, match="the adapter, tuned, is not there; give it with --lora"):
        jaxconv.verify("it")
    assert run(["verify", "it", "--lora", "../moved"]) == 0
