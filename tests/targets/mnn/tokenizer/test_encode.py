import subprocess
import sys

from jaxconv.sources.tokenizer import load_tokenizer
from jaxconv.targets.mnn.tokenizer import encode_tokenizer
from tests.support.tokenizers import write_byte_level, write_json, write_settings


def test_the_header_lists_every_stop_token_that_has_a_row(tmp_path):
    write_byte_level(tmp_path)
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [1, 9, 5000]})
    file = encode_tokenizer(load_tokenizer(tmp_path, {"eos_token_id": 1}), 512)
    assert file.name == "tokenizer.mtok"
    assert file.data.split(b"\n")[:3] == [b"430 4", b"0 3 0", b"1 2 9"]


def test_a_model_without_template_or_stop_token(tmp_path):
    write_byte_level(tmp_path)
    write_settings(tmp_path)
    file = encode_tokenizer(load_tokenizer(tmp_path, {}), 512)
    assert file.llm_config == {}
    assert "no stop token" in file.notes[0]


def test_converting_imports_nothing_heavy_and_repeats_its_bytes(tmp_path):
    write_byte_level(tmp_path)
    program = f"""
import sys, pathlib
from jaxconv.sources.tokenizer import load_tokenizer
from jaxconv.targets.mnn.tokenizer import encode_tokenizer
file = encode_tokenizer(load_tokenizer(pathlib.Path({str(tmp_path)!r}), {{}}), 512)
heavy = "jax torch transformers tokenizers sentencepiece tiktoken google.protobuf".split()
assert not sys.modules.keys() & heavy, sys.modules.keys() & heavy
sys.stdout.buffer.write(file.data)
"""
    data = subprocess.run(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, check=True
    ).stdout
    assert data == encode_tokenizer(load_tokenizer(tmp_path, {}), 512).data
