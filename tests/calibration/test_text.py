import json
from dataclasses import replace

import pytest
import transformers

import jaxconv
from jaxconv import JaxconvError
from jaxconv.api.source import open_source
from jaxconv.calibration import text
from jaxconv.calibration.openings import OPENINGS
from jaxconv.cli.app import run
from tests.support.program import contents

pytestmark = pytest.mark.usefixtures("little_text")

PROSE = "Der Bär läuft über die Straße.\nThe bear runs across the road.\n" * 8
CHAT = [{"role": "user", "content": PROSE}, {"role": "assistant", "content": "Why?"}]


@pytest.fixture(scope="module")
def opened(llama):
    return open_source(llama.folder, None, ())


@pytest.fixture(scope="module")
def library(llama):
    return transformers.AutoTokenizer.from_pretrained(llama.folder)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", PROSE),
        ("b.txt", "\ufeff" + PROSE.replace("\n", "\r\n")),
        ("c.jsonl", json.dumps({"text": PROSE, "id": 3}) + "\r\n\r\n"),
        ("d.JSONL", "\ufeff\n" + json.dumps(PROSE)),
        ("e.jsonl", json.dumps({"messages": CHAT})),
        ("f.ndjson", json.dumps(CHAT)),
        ("g.json", json.dumps([{"text": PROSE}], indent=2)),
        ("h.json", json.dumps([{"messages": CHAT}])),
        ("i.json", json.dumps({"messages": CHAT}, indent=4)),
        (
            "j.jsonl",
            json.dumps([m | {"content": [{"type": "text", "text": m["content"]}]} for m in CHAT]),
        ),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
def test_files_give_the_librarys_tokens(opened, library, tmp_path, name, data):
    (tmp_path / name).write_bytes(data.encode())
    tokens = text.file_tokens(tmp_path / name, opened.tokenizer).ravel().tolist()
    written = library.apply_chat_template(CHAT, tokenize=False) if "role" in data else PROSE
    expected = library.encode(written)
    assert tokens == expected[: len(expected) // 64 * 64]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "has 0 tokens"),
        ('{"text": "a"}\n\n{"text": "b",}', "line 3 is not a JSON record"),
        ('[\n{"text": "a"},\n\n{"text": b}]', "line 1 is not a JSON record: .* at line 4"),
        ('[{"text": "a"}, {"txet": "b"}]', 'record 2: a record needs "text"'),
        ('[{"role": "user", "content": [{"type": "image"}]}]', 'parts of the type "text"'),
        ('{"prompt": "a"}', 'line 1: a record needs "text"'),
        ('{"messages": [{"from": "human", "value": "a"}]}', '"role" and "content"'),
        ('{"text": "\\ud800"}', "line 1 is not a JSON record"),
    ],
)
def test_bad_records_are_named(opened, tmp_path, data, message):
    (tmp_path / "text.jsonl").write_text(data)
    with pytest.raises(JaxconvError, match=message):
        text.file_tokens(tmp_path / "text.jsonl", opened.tokenizer)


def test_every_sequence_starts_with_the_prefix(opened, tmp_path):
    (tmp_path / "t.txt").write_text(PROSE)
    tokens = text.file_tokens(tmp_path / "t.txt", replace(opened.tokenizer, prefix_ids=(1,)))
    assert (tokens[:, 0] == 1).all() and (tokens == 1).sum() == len(tokens) > 1


def test_a_long_file_is_drawn_from_throughout(opened, library, tmp_path):
    (tmp_path / "t.jsonl").write_text("".join(f'"{number} "\n' for number in range(10000, 90000)))
    drawn = library.decode(text.file_tokens(tmp_path / "t.jsonl", opened.tokenizer).ravel()).split()
    assert {number[0] for number in drawn} == set("12345678")


def test_samples_continue_the_openings_within_the_cache_limit(opened, library, monkeypatch):
    monkeypatch.setattr(text, "_CACHE_BYTES", 200_000)
    totals = set()
    tokens = text.sampled_tokens(opened.model, opened.tokenizer, lambda _, n: totals.add(n))
    assert totals == {3 * 32} and tokens.min() >= 0
    samples = library.batch_decode(tokens.reshape(32, 32))
    assert all(any(sample.startswith(opening) for sample in samples) for opening in OPENINGS)
    assert len(set(tokens.ravel())) > 300


@pytest.mark.parametrize("method", ["hqq", "awq"])
def test_llmexports_flags(llama, tmp_path, out, method):
    (tmp_path / "text.txt").write_text(PROSE)
    calib = str(tmp_path / "text.txt") if method == "awq" else None
    flags = [f"--{method}", *(["--calib_data", calib] if calib else []), "--export", "mnn"]
    assert run(["llmexport", "--path", str(llama.folder), "--dst_path", str(out), *flags]) == 0
    jaxconv.convert(llama.folder, tmp_path / "same", method=method, calib=calib)
    jaxconv.convert(llama.folder, tmp_path / "other", method="awq")
    weights = [contents(f)["llm.mnn.weight"] for f in (out, tmp_path / "same", tmp_path / "other")]
    assert weights[0] == weights[1] != weights[2]


def test_a_saved_recipe_repeats_a_run_that_had_a_text(llama, tmp_path, out):
    (tmp_path / "text.txt").write_text(PROSE)
    jaxconv.convert(llama.folder, out, target_bpw=5, calib=tmp_path / "text.txt")
    again = jaxconv.convert(llama.folder, tmp_path / "again", recipe=out / "recipe.toml")
    assert contents(again.output)["llm.mnn.weight"] == contents(out)["llm.mnn.weight"]
    assert not again.notes


def test_a_recipes_text_is_noted_when_nothing_uses_it(llama, out):
    result = jaxconv.convert(llama.folder, out, recipe={"calib": "text.txt"}, dry_run=True)
    assert result.notes == ["the recipe's `calib` is not used: rtn needs no text"]
