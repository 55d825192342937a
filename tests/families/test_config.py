import pytest
import transformers

from jaxconv import JaxconvError
from jaxconv.families.registry import FAMILIES, identify

LLAMA = {"model_type": "llama", "num_hidden_layers": 2}
LINEAR = {"rope_type": "linear", "factor": 2.0}


def architecture(config):
    return identify(config)[1]


@pytest.mark.parametrize("model_type", sorted(FAMILIES.keys() & transformers.CONFIG_MAPPING.keys()))
def test_omitted_keys_take_transformers_defaults(model_type):
    complete = transformers.AutoConfig.for_model(model_type).to_dict()
    assert architecture({"model_type": model_type}) == architecture(complete)


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_theta": 500, "rope_scaling": LINEAR},
        {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2}},
        {"rope_theta": 500, "rope_parameters": LINEAR, "rope_scaling": None},
        {"rope_theta": 77, "rope_parameters": LINEAR | {"rope_theta": 500}},
        {"rope_scaling": LINEAR | {"rope_theta": 500}},
    ],
)
def test_every_spelling_of_rope_gives_the_same(spelling):
    rope = architecture(LLAMA | spelling).layers[0].attention.rope
    assert rope.frequencies == pytest.approx([500 ** (-i / 64) / 2 for i in range(64)], rel=1e-12)
    assert (rope.amplitude, rope.long_context) == (1.0, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "rwkv"}, "'rwkv' is not supported; the supported ones are .*llama"),
        ({"model_type": ["llama"]}, "is not supported"),
        ({"hidden_act": "xielu"}, "`hidden_act` = 'xielu' must be one of"),
        ({"hidden_size": "4096"}, "`hidden_size` = '4096' must be a whole number"),
        ({"hidden_size": 10**400}, "`hidden_size`"),
        ({"rms_norm_eps": float("nan")}, "`rms_norm_eps`"),
        ({"tie_word_embeddings": "false"}, "must be true or false"),
        ({"num_hidden_layers": 10**6}, "over the limit"),
        ({"num_key_value_heads": 5}, "5 key heads do not divide"),
        ({"head_dim": 33}, "`head_dim`"),
        ({"rope_scaling": {"rope_type": "novel"}}, "`rope_scaling.rope_type` = 'novel'"),
        ({"rope_scaling": {"factor": 4}}, "needs a `rope_type`"),
        ({"rope_scaling": {"type": "linear"}}, "`rope_scaling.factor` is missing"),
        ({"rope_scaling": LINEAR | {"mrope_section": [1]}}, "mrope_section.* is not implemented"),
        ({"rope_scaling": LINEAR, "rope_parameters": {"rope_theta": 1e6}}, "conflicts"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_interleaved": True}, "`rope_interleaved` = True changes the arithmetic"),
        ({"sliding_window": 128}, "`sliding_window`"),
        ({"scale_emb": 12}, "`scale_emb`"),
        ({"is_causal": False}, "`is_causal`"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 2}, "`layer_types`"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"] * 2}, "no sliding window"),
    ],
)
def test_a_value_that_would_be_dropped_or_misread_is_named(changes, message):
    with pytest.raises(JaxconvError, match=message):
        identify(LLAMA | changes)


@pytest.mark.parametrize(
    "key", ["rope_thetha", "rope_teta", "rope-theta", "Rope_Theta", "rope_thtea"]
)
def test_a_misspelt_key_does_not_leave_the_default_in_force(key):
    with pytest.raises(
        JaxconvError, match=f"`{key}` = 500 is not known; did you mean `rope_theta`"
    ):
        architecture(LLAMA | {key: 500})
    assert architecture(LLAMA | {key: 500, "rope_theta": 7}).layers[0].attention.rope.base == 7
