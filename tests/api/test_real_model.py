"""SmolLM2, from the hub to answers in the stock runtime."""

import MNN.llm
import pytest
import torch
import transformers

import jaxconv
from tests.support.models import load_oracle
from tests.support.program import run_jaxconv

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Is Paris or Rome the capital of France?"


@pytest.fixture(scope="module")
def smol(hub, tmp_path_factory):
    hub(NAME)
    return jaxconv.convert(NAME, tmp_path_factory.mktemp("smol"))


def test_the_stock_runtime_answers(smol):
    model = MNN.llm.create(str(smol.load))
    model.set_config({"sampler_type": "greedy", "max_new_tokens": 40, "thread_num": 1})
    model.load()
    assert "blue" in model.response("What color is the sky?")
    assert len(jaxconv.inspect(smol.output).manifest["revision"]) == 40


def test_chat_takes_a_turn_a_line(smol):
    lines = f"{QUESTION}\n\nWhat color is the sky?\n"
    result = run_jaxconv("chat", smol.output, "--greedy", "--max-tokens", 30, input=lines)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Paris" in result.stdout.splitlines()[0]
    assert "blue" in result.stdout


def test_at_16_bits_a_conversation_equals_that_of_transformers(hub, out):
    jaxconv.convert(hub(NAME), out, bits=16)
    oracle, tokenizer = (
        load_oracle(hub(NAME)),
        transformers.AutoTokenizer.from_pretrained(hub(NAME)),
    )
    conversation = jaxconv.Conversation(out, greedy=True)
    for question in (QUESTION, "Name three sights there, in Chinese."):
        reply = "".join(conversation.stream(question, max_tokens=20))
        prompt = tokenizer.apply_chat_template(
            conversation.messages[:-1], add_generation_prompt=True, return_tensors="pt"
        )
        with torch.no_grad():
            tokens = oracle.generate(**prompt, max_new_tokens=20, do_sample=False)[0]
        assert reply == tokenizer.decode(
            tokens[prompt.input_ids.shape[1] :], skip_special_tokens=True
        )
    assert len(conversation.messages) == 4


def test_pythia_continues_a_text_as_transformers_does(hub, out):
    folder = hub("EleutherAI/pythia-70m")
    jaxconv.convert(folder, out, bits=16)
    text, tokenizer = (
        "The history of the city began",
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    prompt = tokenizer(text, return_tensors="pt")
    tokens = load_oracle(folder).generate(**prompt, max_new_tokens=60, do_sample=False)[0]
    assert text + jaxconv.chat(out, text, max_tokens=60, greedy=True) == tokenizer.decode(tokens)
