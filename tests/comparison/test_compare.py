import json
import re
import shlex
from html.parser import HTMLParser

import numpy as np
import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from jaxconv.api.source import open_source
from jaxconv.cli.app import run
from jaxconv.comparison.measuring import windows
from jaxconv.comparison.specs import parse_spec
from jaxconv.recipe import Recipe
from jaxconv.verification.text import DEFAULT_TEXT
from tests.support.cases import BUILDERS
from tests.support.mnn import mnn_logits, stored_weights
from tests.support.models import read_tensors

pytestmark = pytest.mark.usefixtures("little_text")


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(DEFAULT_TEXT)
    return tmp_path / "text.txt"


def test_each_row_is_what_its_command_gives_in_mnn(llama, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    specs = [
        "3,sym,block=32",
        "hqq,embed-bits=8",
        "awq",
        "gptq",
        {"target_bpw": 5, "method": "gptq"},
    ]
    results = jaxconv.compare(llama.folder, specs, text=text).schemes
    assert list(tmp_path.iterdir()) == [text]

    opened = open_source(llama.folder, None, ())
    tokens = windows(opened.tokenizer, text)
    source = llama.model(torch.tensor(tokens).long()).logits[:, :-1].log_softmax(-1)
    for result in results:
        assert run([*shlex.split(result.command)[1:], "--force"]) == 0
        logits = [mnn_logits(tmp_path / "OUT", tokens=ids, prompt=len(ids)) for ids in tokens]
        stored = torch.tensor(np.stack(logits))[:, :-1].log_softmax(-1)
        kl = (source.exp() * (source - stored)).sum(-1).mean().item()
        assert result.loss.kl == pytest.approx(kl, rel=0.002)
        assert result.loss.kl_interval[0] < kl < result.loss.kl_interval[1]
        written = jaxconv.inspect(tmp_path / "OUT")
        assert (result.size, result.bits_per_weight) == (written.size, written.bits_per_weight)
    assert [result.frontier for result in results] == [True, False, False, True, True]


def test_weight_errors(llama, text, out):
    plain, folded = jaxconv.compare(llama.folder, ["4", "awq"], text=text).schemes
    jaxconv.convert(llama.folder, out)
    name = "model.layers.1.mlp.up_proj.weight"
    source = read_tensors(llama.folder)[name].float().numpy()
    expected = np.linalg.norm(stored_weights(out)[name] - source) / np.linalg.norm(source)
    assert plain.tensor_errors["layers.1.mlp.up_proj"] == pytest.approx(expected, rel=1e-4)
    assert 0.8 < folded.weight_error / plain.weight_error < 1.2


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_is_whole_and_keeps_names_as_text(text, tmp_path, capfd):
    folder = BUILDERS["qwen3_moe mixed"](tmp_path / "<script>a b").folder
    recipe, report = tmp_path / "<b>$x_$.toml", tmp_path / "new" / "report.html"
    recipe.write_text("bits = 16")
    command = [
        "compare",
        str(folder),
        "--scheme",
        str(recipe),
        "--scheme",
        "4",
        "--text",
        str(text),
    ]
    assert run([*command, "--report", str(report), "--json"]) == 0
    results = json.loads(capfd.readouterr().out)["schemes"]
    page = Page(report.read_text())
    assert page.tags.count("svg") == 2 and not {"script", "b"} & set(page.tags)
    assert page.links and all(link.startswith(("#", "data:")) for link in page.links)
    assert {results[0]["command"], str(recipe), "experts.*.up_proj"} <= set(page.texts)
    assert shlex.split(results[0]["command"])[2] == str(folder)

    assert run([*command, "--report", str(report)]) == 1
    assert run([*command, "--report", str(text), "--force"]) == 1
    assert run([*command, "--report", str(report), "--force"]) == 0
    printed = capfd.readouterr()
    assert re.search("pass --force.*never replaced", printed.err, re.DOTALL)
    assert f"{results[1]['loss']['kl']:.4f}" in printed.out


def test_the_defaults_run_on_a_model_whose_prompt_sees_itself(tmp_path):
    results = jaxconv.compare(BUILDERS["chatglm_6b"](tmp_path).folder).schemes
    losses = {result.scheme: result.loss.kl for result in results}
    assert losses["8"] < losses["6"] < losses["5"] < losses["4,gptq"] < losses["4"] < losses["3"]


def test_specs():
    candidate = parse_spec(" 3 , gptq,sym=false,head-bits = 8", "my text.txt")
    assert candidate.recipe == Recipe(3, sym=False, head_bits=8, method="gptq", calib="my text.txt")
    assert candidate.command("-m").endswith(
        "./-m -o OUT --bits 3 --method gptq --no-sym --head-bits 8 --calib 'my text.txt'"
    )
    for spec, message in [("4,8", "twice"), ("blok=32", "did you mean `block`"), ("9", "one of")]:
        with pytest.raises(JaxconvError, match=f"scheme '{spec}': .*{message}"):
            parse_spec(spec, None)


def test_refusals(llama, text, out):
    with pytest.raises(JaxconvError, match="also the calibration text"):
        jaxconv.compare(llama.folder, ["gptq"], text=text, calib=text)
    text.write_text("Too short.")
    with pytest.raises(JaxconvError, match="too short"):
        jaxconv.compare(llama.folder, ["4"], text=text)
    with pytest.raises(JaxconvError, match="cannot be run in JAX"):
        jaxconv.compare(jaxconv.convert(llama.folder, out).output)
