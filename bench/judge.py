"""KL divergence in MNN from transformers' logits. It runs in a process of its own."""

import json
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

_MODULES = ("configparser", "statistics", "tarfile", "difflib")
_PROSE_CHARACTERS, _CODE_CHARACTERS = 2000, 1900
# As much as llmexport takes from the data set that it would download.
_PEER_SAMPLES, _PEER_TOKENS = 128, 104


def write_text(prose: Path, path: Path) -> Path:
    """Four passages from the first third of `prose`, and four from Python's own library."""
    text, library = prose.read_text(), Path(sysconfig.get_path("stdlib"))
    passages = [text[n * len(text) // 12 :][:_PROSE_CHARACTERS] for n in range(4)]
    for name in _MODULES:
        code = (library / f"{name}.py").read_text()
        passages.append(code[len(code) // 2 :][:_CODE_CHARACTERS])
    path.write_text("\n\n".join(passages))
    return path


def write_samples(source: Path, folder: Path) -> None:
    """Our default calibration text, as a data set for llmexport."""
    from tokenizers import Tokenizer

    from jaxconv.api.source import open_source
    from jaxconv.calibration.text import sampled_tokens

    opened: Any = open_source(source, None, ())
    tokens = sampled_tokens(opened.model, opened.tokenizer, lambda *_: None)
    samples = tokens.reshape(_PEER_SAMPLES, -1)[:, :_PEER_TOKENS].tolist()
    texts = Tokenizer.from_file(str(source / "tokenizer.json")).decode_batch(samples, False)
    folder.mkdir()
    (folder / "test.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))


@cache
def _reference(source: Path, text: Path) -> list[Any]:
    import torch
    import transformers

    from jaxconv.api.source import open_source
    from jaxconv.comparison.measuring import windows

    opened: Any = open_source(source, None, ())
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    with torch.no_grad():
        return [
            (ids, model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1))
            for ids in windows(opened.tokenizer, text).tolist()
        ]


def divergences(source: Path, text: Path, output: Path) -> list[float]:
    """With `memory: normal`, and with the default `memory: low`."""
    import torch

    from jaxconv.targets.mnn.runtime import EXACT, Runtime

    results = []
    for settings in (EXACT, {"all_logits": True}):
        runtime, losses = Runtime(output, settings), []
        for ids, expected in _reference(source, text):
            runtime.reset()
            actual = torch.from_numpy(runtime.logits(ids)[:-1]).log_softmax(-1)
            losses.append((expected.exp() * (expected - actual)).sum(-1))
        results.append(float(torch.cat(losses).mean()))
        del runtime
    return results
