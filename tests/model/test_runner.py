import logging

import jax
import numpy as np
import pytest
import torch

from jaxconv import JaxconvError
from jaxconv.model import loading, parameters
from jaxconv.model.binding import bind
from jaxconv.model.runner import Runner
from jaxconv.sources.folder import read_folder
from tests.support.models import TOKENS, Tiny, relative_error

PROMPTS = np.reshape(TOKENS[:30], (3, 10))


@pytest.fixture(scope="module")
def model(llama):
    return bind(read_folder(llama.folder))


def test_a_batch_matches_transformers_when_streamed_in_pieces(llama, model, monkeypatch):
    monkeypatch.setitem(loading.CHUNK_WEIGHTS, "cpu", 200 * 128)
    expected = llama.model(torch.tensor(PROMPTS)).logits.detach().numpy()
    assert relative_error(Runner(model, stream=True).logits(PROMPTS), expected) < 1e-4


def test_streaming_holds_one_layer_at_a_time(tmp_path, monkeypatch):
    tiny = Tiny.build("llama", tmp_path, num_hidden_layers=6, intermediate_size=264)
    alive = []

    def load(tensor, *options):
        alive.append(sum(array.shape == (128, 264) for array in jax.live_arrays()))
        return loading.load(tensor, *options)

    monkeypatch.setattr(parameters, "load", load)
    for stream, most in [(True, 1), (False, 6)]:
        Runner(bind(read_folder(tiny.folder)), stream=stream).logits(PROMPTS)
        assert max(alive) <= most
    assert max(alive) == 6


def test_equal_layers_compile_once(tmp_path, caplog):
    windows = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 3}
    tiny = Tiny.build("qwen2", tmp_path, num_hidden_layers=6, **windows)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        Runner(bind(read_folder(tiny.folder))).logits(PROMPTS)
    assert sum(message.startswith("Compiling jit(_layer)") for message in caplog.messages) == 2


def test_greedy_sampling_matches_transformers(llama, model):
    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None}
    expected = llama.model.generate(torch.tensor(PROMPTS), **options)[:, 10:]
    np.testing.assert_array_equal(Runner(model).sample(PROMPTS, 6, temperature=0), expected)


def test_sampling_is_seeded_and_follows_the_distribution(model):
    sampler, prompts = Runner(model), np.full((2000, 1), 7)
    tokens = sampler.sample(prompts, 1, temperature=0.2, seed=1)
    np.testing.assert_array_equal(tokens, sampler.sample(prompts, 1, temperature=0.2, seed=1))
    assert (tokens != sampler.sample(prompts, 1, temperature=0.2, seed=2)).any()
    expected = jax.nn.softmax(sampler.logits([[7]])[0, 0] / 0.2)
    assert abs(np.bincount(tokens[:, 0], minlength=512) / 2000 - expected).max() < 0.04


def test_bad_tokens_and_a_full_cache_are_refused(model):
    with pytest.raises(JaxconvError, match="from 0 to 511"):
        Runner(model).logits([[512]])
    with pytest.raises(JaxconvError, match="room for only 2"):
        Runner(model).logits([[1, 2, 3]], Runner(model).cache(1, 2))
