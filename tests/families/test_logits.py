"""Each family and switch, in JAX and in MNN at 16 bits, in prefill and in cached decoding."""

import pytest

import jaxconv
from jaxconv.model.binding import bind
from jaxconv.model.runner import Runner
from jaxconv.sources.folder import read_folder
from tests.support.cases import BUILDERS
from tests.support.mnn import LOW_MEMORY, mnn_logits
from tests.support.models import PROMPT, TOKENS, relative_error


@pytest.mark.parametrize("case", BUILDERS)
def test_logits_match_the_oracle(case, tmp_path, out):
    tiny = BUILDERS[case](tmp_path / "source")
    expected = tiny.logits()

    runner = Runner(bind(read_folder(tiny.folder)))
    steps = [[TOKENS[:PROMPT]], *([[token]] for token in TOKENS[PROMPT:])]
    assert relative_error(runner.run(steps, runner.cache(1, len(TOKENS)))[0], expected) < 1e-4

    result = jaxconv.convert(tiny.folder, out, bits=16)
    assert relative_error(mnn_logits(out), expected) < 1e-3
    assert relative_error(mnn_logits(out, LOW_MEMORY), expected) < 1e-3
    assert jaxconv.inspect(out).tensors == result.tensors
