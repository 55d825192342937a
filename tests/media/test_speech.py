"""Qwen2.5-Omni's talker and the graphs that turn its codes into sound."""

import shutil

import numpy as np
import pytest
import torch

import jaxconv
from jaxconv.targets.mnn.runtime import run_graph
from tests.support import media
from tests.support.mnn import mnn_logits
from tests.support.models import TOKENS, relative_error


@pytest.fixture(scope="module")
def omni(tmp_path_factory):
    source, model = media.qwen_omni(tmp_path_factory.mktemp("omni"), speaks=True)
    output = tmp_path_factory.mktemp("speech") / "out"
    return source, model, jaxconv.convert(source.folder, output, bits=16, visual_bits=16).output


def run(folder, graph, outputs, **inputs):
    arrays = {name: np.asarray(values) for name, values in inputs.items()}
    return run_graph(folder / f"{graph}.mnn", arrays, outputs.split())


def decoder_inputs(count, *axes):
    mask = torch.full((1, 1, count, count), -1e30).triu(1)
    positions = torch.randint(40, (3, *axes, count), dtype=torch.int32)
    return {"attention_mask": mask, "position_ids": positions, "logits_index": np.zeros(1, "i4")}


def test_the_runtime_loads_it_all_and_it_verifies(omni, tmp_path):
    source, _, folder = omni
    assert relative_error(mnn_logits(folder), source.logits()) < 2e-3
    (text := tmp_path / "short.txt").write_text("The cat and the dog. " * 8)  # its logits are wide
    assert (result := jaxconv.verify(folder, text=text)).passed, result
    planned = jaxconv.convert(
        source.folder, folder.parent / "dry", bits=16, visual_bits=16, dry_run=True
    )
    assert set(jaxconv.inspect(folder).tensors) == set(planned.tensors)


def test_thinker_gives_the_talker_its_states_and_embeddings(omni):
    thinker, given = omni[1].thinker.model.language_model, decoder_inputs(9)
    rows = thinker.embed_tokens(torch.tensor([TOKENS[:9]]))
    positions, mask = given["position_ids"][:, None], torch.ones(1, 9)
    states = thinker(inputs_embeds=rows, position_ids=positions, attention_mask=mask)[0]
    (actual,) = run(omni[2], "llm", "talker_embeds", input_ids=rows.transpose(0, 1), **given)
    assert relative_error(actual, (states + rows).numpy()) < 2e-3


def test_talker(omni):
    talker, rows, given = omni[1].talker, torch.randn(1, 9, 128), decoder_inputs(9, 1)
    mask, projected = torch.ones(1, 9), talker.thinker_to_talker_proj(rows)
    states = talker.model(
        inputs_embeds=projected, position_ids=given["position_ids"], attention_mask=mask
    )
    (actual,) = run(omni[2], "talker", "logits", inputs_embeds=rows, **given)
    assert relative_error(actual, talker.codec_head(states[0]).numpy()) < 2e-3
    table = talker.model.embed_tokens.weight.bfloat16().view(torch.uint8).numpy().tobytes()
    assert (omni[2] / "talker_embeddings_bf16.bin").read_bytes() == table


@pytest.mark.parametrize("count", [3, 11])
def test_a_guided_step_of_the_spectrogram(omni, count):
    from MNN import expr

    source, model, folder = omni
    voice = torch.load(source.folder / "spk_dict.pt")["Ethan"]
    stored = {
        k: np.array(v.read()) for k, v in expr.load_as_dict(str(folder / "spk_dict.mnn")).items()
    }
    assert stored["Ethan_bos_token"] == 151872
    code, x, time = (
        torch.randint(8193, (1, count)),
        torch.randn(1, 2 * count, 80),
        torch.tensor([0.3]),
    )
    names, own = "code_embeds rope mask", {key: stored[f"Ethan_{key}"] for key in ("cond", "spk")}
    prepared = dict(
        zip(names.split(), run(folder, "predit", names, **own, code=code.int()), strict=True)
    )
    (actual,) = run(folder, "dit", "mel", x=x, **prepared, time=time)
    speaker, dit = (
        voice["cond"][:, None].expand(1, 2 * count, -1),
        model.token2wav.code2wav_dit_model,
    )
    guided, unguided = dit(x, voice["ref_mel"], speaker, code, time)
    assert relative_error(actual[0], (guided + (guided - unguided) / 2).numpy()) < 2e-3


@pytest.mark.parametrize("frames", [2, 9])
def test_vocoder(omni, frames):
    mel = 6 * torch.randn(1, 80, frames) - 4
    expected = omni[1].token2wav.code2wav_bigvgan_model(mel).numpy()
    assert expected.std() > 0.01 and (abs(expected) < 1).mean() > 0.5
    assert (
        relative_error(run(omni[2], "bigvgan", "waveform", generated_mel=mel)[0], expected) < 2e-3
    )


def test_what_speech_cannot_do_without(omni, tmp_path):
    with pytest.raises(jaxconv.JaxconvError, match="16-bit embedding"):
        jaxconv.convert(omni[0].folder, tmp_path / "out", embed_bits=4)
    source = shutil.copytree(omni[0].folder, tmp_path / "source")
    (source / "spk_dict.pt").unlink()
    with pytest.raises(jaxconv.JaxconvError, match=r"spk_dict\.pt is missing"):
        jaxconv.convert(source, tmp_path / "out")


def test_requantizing_leaves_the_talker_an_embedding_that_it_can_read(omni, out):
    with pytest.raises(jaxconv.JaxconvError, match="talker needs a 16-bit embedding"):
        jaxconv.convert(omni[2], out, bits=4, embed_bits=4)
