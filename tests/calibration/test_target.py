"""Widths chosen to meet a size."""

import numpy as np
import pytest
import torch

import jaxconv
from jaxconv.api.source import open_source
from jaxconv.calibration.allocation import allocate
from jaxconv.calibration.sensitivity import sensitivities
from tests.support.cases import BUILDERS
from tests.support.models import Tiny, edit_tensors, read_tensors, with_weights
from tests.support.program import contents

pytestmark = pytest.mark.usefixtures("little_text")


def test_sensitivity_predicts_the_divergence_in_transformers(tmp_path):
    tiny, tokens = (
        Tiny.build("llama", tmp_path),
        np.random.default_rng(0).integers(0, 512, (16, 64)),
    )
    found = sensitivities(open_source(tmp_path, None, ()).model, tokens, lambda *_: None)
    assert len(found) == 15
    source = tiny.model(torch.tensor(tokens)).logits.log_softmax(-1)
    for module in (
        "layers.0.self_attn.q_proj",
        "layers.0.mlp.up_proj",
        "layers.1.mlp.down_proj",
        "lm_head",
    ):
        name = f"{'model.' * (module != 'lm_head')}{module}.weight"
        rounded = jaxconv.quantize(tiny.model.get_parameter(name).detach().numpy()).dequantize()
        model = with_weights(tiny.model, {name: np.array(rounded)})
        kl = (source.exp() * (source - model(torch.tensor(tokens)).logits.log_softmax(-1))).sum(-1)
        assert found[module] == pytest.approx(kl.mean().item(), rel=0.2)


def test_bytes_go_where_they_gain_most():
    sizes = {name: {bits: 10 * bits for bits in range(2, 9)} for name in "abc"} | {
        "d": {4: 400, 8: 800}
    }
    widths = allocate(sizes, {"a": 16, "b": 1, "c": 0, "d": 1}, 525)
    assert widths == {"a": 6, "b": 4, "c": 2, "d": 4}


def test_the_saved_recipe_gives_the_same_model(source, tmp_path, out):
    quiet = "model.layers.1.mlp.down_proj.weight"
    edit_tensors(source, {quiet: read_tensors(source)[quiet] / 100})
    own = {"rule": [{"match": "layers.0.self_attn.q_proj", "bits": 8}]}
    options = {"target_bpw": 4.6, "recipe": own, "method": "search"}
    result = jaxconv.convert(source, out, **options)
    assert 4.55 < result.bits_per_weight <= 4.6
    widths = {tensor.name: tensor.scheme[0] for tensor in result.tensors}
    assert (widths["layers.1.mlp.up_proj"], widths["layers.0.self_attn.q_proj"]) == ("2", "8")
    assert (
        jaxconv.convert(source, tmp_path / "dry", dry_run=True, **options).tensors == result.tensors
    )
    assert jaxconv.verify(out).passed

    jaxconv.convert(source, tmp_path / "again", recipe=out / "recipe.toml")
    assert contents(tmp_path / "again")["llm.mnn.weight"] == contents(out)["llm.mnn.weight"]
    jaxconv.convert(source, out, force=True)
    assert not (out / "recipe.toml").exists()


@pytest.mark.parametrize("case", ["qwen3_moe mixed", "mobilellm", "gemma2", "chatglm_6b"])
def test_other_structures_meet_the_target(case, tmp_path, out):
    folder = BUILDERS[case](tmp_path / "source").folder
    result = jaxconv.convert(folder, out, target_bpw=5.2, embed_bits=8)
    assert 5.1 < result.bits_per_weight <= 5.2
    assert len({tensor.scheme for tensor in result.tensors if "proj" in tensor.name}) > 1
