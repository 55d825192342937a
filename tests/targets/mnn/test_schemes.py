"""Every scheme, in the real runtime, against transformers on the dequantized weights."""

import numpy as np
import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from jaxconv.scheme import Scheme
from jaxconv.targets.mnn.blocks import fit
from tests.support.mnn import LOW_MEMORY, low_memory_error, mnn_logits, stored_weights
from tests.support.models import Tiny, edit_tensors, read_tensors, relative_error


def convert_and_check(tiny, out, **options):
    result = jaxconv.convert(tiny.folder, out, **options)
    weights, original = stored_weights(out), tiny.model.state_dict()
    schemes = {tensor.name: tensor.scheme for tensor in result.tensors}
    for name, values in weights.items():
        scheme = schemes.get(
            name.removeprefix("model.").removesuffix(".weight"), schemes["lm_head"]
        )
        source = original[name].numpy()
        steps = 2000 if "float" in scheme else 2 ** int(scheme[0]) - 1 - (" symmetric" in scheme)
        assert abs(values - source).max() <= 1.01 * abs(source).max() / steps, name

    expected = tiny.logits(weights)
    assert relative_error(mnn_logits(out), expected) < 1e-3
    allowed = low_memory_error(options.get("bits"))
    assert relative_error(mnn_logits(out, LOW_MEMORY), expected) < allowed
    assert jaxconv.inspect(out).tensors == result.tensors
    return result, schemes


@pytest.fixture(scope="module")
def untied(tmp_path_factory):
    return Tiny.build("qwen2", tmp_path_factory.mktemp("untied"))


@pytest.mark.parametrize("bits", range(1, 9))
def test_every_width(untied, out, bits):
    _, schemes = convert_and_check(untied, out, bits=bits)
    assert schemes["lm_head"] == f"{bits}-bit, block 64, asymmetric, fp16 scales"
    assert (out / "embeddings_bf16.bin").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 2, "sym": True},
        {"bits": 3, "sym": True, "block": 0, "scale_bits": 32},
        {"bits": 4, "block": 0},
        {"bits": 4, "block": 32, "scale_bits": 32},
        {"bits": 5, "block": 16, "sym": True},
        {"bits": 8, "block": 16, "scale_bits": 32, "sym": True},
        {"bits": 32},
        {"embed_bits": 4},
        {"embed_bits": 8, "sym": True, "block": 0, "scale_bits": 32},
    ],
    ids=str,
)
def test_other_settings(untied, out, options):
    convert_and_check(untied, out, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("bits", [4, 16])
def test_other_source_types(tmp_path, out, dtype, bits):
    convert_and_check(Tiny.build("llama", tmp_path / "source", dtype), out, bits=bits)
    assert (out / "embeddings_fp16.bin").exists()


@pytest.mark.parametrize("sym", [False, True])
@pytest.mark.parametrize("head_bits", [4, 8, 16])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_tied_head_serves_as_the_embedding(llama, out, bits, head_bits, sym):
    _, schemes = convert_and_check(
        llama, out, bits=bits, head_bits=head_bits, head_block=0, sym=sym
    )
    assert "embed_tokens" not in schemes
    assert not list(out.glob("embeddings*"))


@pytest.mark.parametrize(("bits", "head_bits"), [(2, 4), (3, 4), (5, 8), (6, 8)])
def test_a_tied_head_is_widened_until_the_runtime_can_read_it(llama, out, bits, head_bits):
    result, schemes = convert_and_check(llama, out, bits=bits)
    assert schemes["lm_head"].startswith(f"{head_bits}-bit")
    assert any("tied head" in note for note in result.notes)


@pytest.mark.parametrize(
    ("options", "head", "embedding"),
    [
        ({"head_bits": 3}, "3-bit", "bfloat16"),
        ({"separate_embed": True}, "4-bit", "bfloat16"),
        ({"embed_bits": 8}, "4-bit", "8-bit"),
        ({"bits": 32}, "float32", "bfloat16"),
    ],
)
def test_a_tied_embedding_can_have_its_own_file(llama, out, options, head, embedding):
    _, schemes = convert_and_check(llama, out, **options)
    assert schemes["lm_head"].startswith(head)
    assert schemes["embed_tokens"].startswith(embedding)


@pytest.mark.parametrize(
    ("columns", "bits", "asked", "block"),
    [
        (576, 4, 128, "block 96"),
        (576, 8, 256, "block 192"),
        (896, 4, 256, "block 224"),
        (896, 4, 32, "block 32"),
        (172, 4, 32, "one block a row"),
        (172, 3, 256, "one block a row"),
        (171, 4, 64, "one block a row"),
        (171, 7, 64, "one block a row"),
        (240, 4, 64, "block 48"),
        (240, 4, 32, "block 48"),
    ],
)
def test_a_block_that_does_not_fit_is_replaced(tmp_path, out, columns, bits, asked, block):
    tiny = Tiny.build("llama", tmp_path / "source", intermediate_size=columns, vocab_size=515)
    result, schemes = convert_and_check(tiny, out, bits=bits, block=asked)
    assert f", {block}," in schemes["layers.1.mlp.down_proj"]
    assert any(f"rows of {columns}" in note for note in result.notes) == bool(columns % asked)


def test_a_scheme_that_cannot_work_is_refused(llama, out):
    with pytest.raises(JaxconvError, match="1-bit"):
        jaxconv.convert(llama.folder, out, bits=1, sym=True)


def test_rules_choose_by_name(llama, tmp_path, out):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        'bits = 3\nblock = 32\n[[rule]]\nmatch = "layers.*.mlp.*"\nbits = 8\nsym = true\n'
        '[[rule]]\nmatch = "model.layers.1.mlp.down_proj.weight"\nbits = 16\n'
    )
    _, schemes = convert_and_check(llama, out, recipe=recipe, bits=4)
    assert schemes["layers.0.self_attn.q_proj"] == "4-bit, block 32, asymmetric, fp16 scales"
    assert schemes["layers.0.mlp.down_proj"] == "8-bit, block 32, symmetric, fp16 scales"
    assert schemes["layers.1.mlp.down_proj"] == "float16"


UP = "model.layers.1.mlp.up_proj.weight"


def with_values(source, values, name=UP):
    tensor = read_tensors(source)[name]
    tensor.view(-1)[64 : 64 + len(values)] = torch.tensor(values)
    edit_tensors(source, {name: tensor})
    return tensor.float().numpy()


@pytest.mark.parametrize("sym", [False, True])
def test_degenerate_blocks_run(source, out, sym):
    noise = np.random.default_rng(0).normal(size=64)
    blocks = np.concatenate([0 * noise, 0 * noise + 0.25, 1e-11 * noise, 1e-38 * noise, [1e5]])
    expected = with_values(source, blocks.tolist())
    assert not jaxconv.convert(source, out, sym=sym).notes
    stored = stored_weights(out)[UP].ravel()[64:321]
    np.testing.assert_allclose(stored, expected.ravel()[64:321], rtol=2e-3, atol=1e-7)
    assert np.isfinite(mnn_logits(out, LOW_MEMORY)).all()


def test_scales_widen_only_where_fp16_overflows(source, out):
    expected = with_values(source, [1e5] * 64)
    result = jaxconv.convert(source, out)
    assert [t.name for t in result.tensors if "fp32" in t.scheme] == ["layers.1.mlp.up_proj"]
    assert "layers.1.mlp.up_proj has fp32 scales" in result.notes[0]
    jaxconv.convert(source, out.with_name("wide"), scale_bits=32)
    np.testing.assert_array_equal(
        stored_weights(out)[UP], stored_weights(out.with_name("wide"))[UP]
    )
    np.testing.assert_allclose(stored_weights(out)[UP][0, 64:], expected[0, 64:])


@pytest.mark.parametrize(
    ("values", "options"),
    [([1e5] * 64, {"scale_bits": 16}), ([1e5], {"bits": 16}), ([-3e38, 3e38], {})],
)
def test_an_overflow_that_cannot_be_avoided_names_the_tensor(source, out, values, options):
    with_values(source, values)
    with pytest.raises(JaxconvError, match=f"{UP} .* too large"):
        jaxconv.convert(source, out, **options)
    assert not out.exists()


@pytest.mark.parametrize("bits", [4, 16])
@pytest.mark.parametrize("value", [float("nan"), float("-inf")])
@pytest.mark.parametrize("name", [UP, "model.norm.weight", "model.embed_tokens.weight"])
def test_a_value_that_is_not_finite_names_the_tensor(source, out, name, value, bits):
    with_values(source, [value], name)
    with pytest.raises(JaxconvError, match=f"{name} holds a NaN"):
        jaxconv.convert(source, out, bits=bits, separate_embed=True)
    assert not out.exists()


def test_as_configured_an_outlier_spoils_only_its_own_block(source, out):
    """One scale for a whole token would round every other channel to nothing."""
    tensors, norm = read_tensors(source), "model.layers.0.post_attention_layernorm.weight"
    tensors[norm][5] *= 512
    for name in ("gate", "up"):
        tensors[f"model.layers.0.mlp.{name}_proj.weight"][:, :64] = 0
    edit_tensors(source, tensors)
    jaxconv.convert(source, out, bits=8)
    exact, by_token = mnn_logits(out), mnn_logits(out, LOW_MEMORY | {"dynamic_option": 0})
    assert (
        relative_error(mnn_logits(out, LOW_MEMORY), exact)
        < 0.1
        < 0.5
        < relative_error(by_token, exact)
    )


@pytest.mark.parametrize(
    ("columns", "bits", "asked", "stored"),
    [
        (112, 4, 64, (4, 0)),
        (112, 8, 64, (8, 16)),
        (128, 4, 16, (4, 32)),
        (128, 5, 16, (5, 16)),
        (128, 3, 4, (3, 16)),
        (128, 4, 2, (4, 32)),
        (192, 8, 24, (8, 16)),
        (24, 4, 0, (8, 0)),
    ],
)
def test_blocks_that_some_phones_misread_give_way(columns, bits, asked, stored):
    notes = []
    assert fit(Scheme(bits, asked), columns, notes) == Scheme(*stored)
    assert bool(notes) == (stored != (bits, asked))
