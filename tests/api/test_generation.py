"""The runtime's own generation loop."""

import jaxconv
from jaxconv.targets.mnn.runtime import EXACT, Runtime
from tests.support.cases import BUILDERS
from tests.support.models import PROMPT, TOKENS, edit_json

GREEDY = EXACT | {"all_logits": False, "sampler_type": "greedy"}


def generate(source, out, count):
    jaxconv.convert(source, out, bits=16, force=True)
    return list(Runtime(out, GREEDY).generate(TOKENS[:PROMPT], count))


def test_it_stops_at_the_tokens_of_either_config(source, out):
    free = generate(source, out, 12)
    early, late = list(dict.fromkeys(free))[1:3]
    for in_config, in_generation in (early, late), (late, early):
        edit_json(source / "config.json", eos_token_id=in_config)
        edit_json(source / "generation_config.json", eos_token_id=[in_generation])
        assert generate(source, out, 12) == free[: free.index(early)]


def test_glm_positions_hold_while_generating(tmp_path, out):
    tiny = BUILDERS["chatglm_6b"](tmp_path / "source")
    expected = jaxconv.load(tiny.folder).sample([TOKENS[:PROMPT]], 12, temperature=0)
    assert generate(tiny.folder, out, 12) == expected[0].tolist()
