"""`runtime="3.4"`, in the real MNN 3.4.0 wheel."""

import subprocess
import sys

import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.targets.mnn.probe import Questions, probe
from jaxconv.targets.mnn.runtime import EXACT
from tests.support.cases import BUILDERS
from tests.support.mnn import LOW_MEMORY, low_memory_error, mnn_logits, stored_weights
from tests.support.models import PROMPT, TOKENS, relative_error

STEPS = Questions([TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT:])])


@pytest.fixture
def in_old_wheel(old_wheel, monkeypatch):
    """Processes started from now on import MNN 3.4.0."""
    monkeypatch.setenv("PYTHONPATH", str(old_wheel))


def test_the_wheel_is_the_old_one(in_old_wheel):
    program = "import MNN; assert MNN.version() == '3.4.0'"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    "case",
    [
        "llama biases",
        "llama odd sizes",
        "llama fp16",
        "rope dynamic",
        "mistral window",
        "qwen3",
        "qwen3_moe mixed",
        "phi head norms",
        "gemma2",
        "gemma3_text",
        "gpt_neox",
        "baichuan_alibi",
        "qwen_long",
        "chatglm_6b",
        "openelm",
    ],
)
def test_families_match_their_oracles(case, tmp_path, out, in_old_wheel):
    tiny = BUILDERS[case](tmp_path / "source")
    jaxconv.convert(tiny.folder, out, bits=16, runtime="3.4")
    assert relative_error(probe(out, EXACT, STEPS).logits, tiny.logits()) < 1e-3
    assert relative_error(mnn_logits(out), tiny.logits()) < 1e-3  # and still in the new runtime


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bits": 8, "sym": True, "block": 0},
        {"bits": 3, "head_bits": 2},
        {"bits": 2},
        {"bits": 1},
        {"bits": 6},
        {"bits": 32},
        {"bits": 5, "embed_bits": 4, "sym": True},
    ],
    ids=str,
)
def test_schemes_match_their_dequantized_weights(llama, out, options, in_old_wheel):
    jaxconv.convert(llama.folder, out, runtime="3.4", **options)
    assert (out / "tokenizer.txt").exists()
    expected = llama.logits(stored_weights(out))
    assert relative_error(probe(out, EXACT, STEPS).logits, expected) < 1e-3
    low = probe(out, LOW_MEMORY, STEPS).logits
    assert relative_error(low, expected) < low_memory_error(options.get("bits"))


def test_fp16_scales_are_refused(llama, out):
    with pytest.raises(JaxconvError, match="no fp16 scales"):
        jaxconv.convert(llama.folder, out, runtime="3.4", scale_bits=16)
