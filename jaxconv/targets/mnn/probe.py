"""Asking the runtime about a folder from another process, since a damaged model can crash it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.targets.mnn.runtime import Runtime, run_graph
from jaxconv.targets.output import Answers, Questions, RuntimeFailure


def probe(
    folder: Path, settings: Mapping[str, Any], questions: Questions, adapter: str | None = None
) -> Answers:
    with tempfile.TemporaryDirectory() as name:
        _elsewhere(_answer, str(folder.resolve()), dict(settings), asdict(questions), adapter, name)
        answers = json.loads((Path(name) / "answers.json").read_bytes())
        return Answers(np.load(Path(name) / "logits.npy"), **answers)


def probe_graph(
    graph: Path, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str]
) -> list[NDArray[np.float32]]:
    with tempfile.TemporaryDirectory() as name:
        for key, values in inputs.items():
            np.save(Path(name) / key, values)
        _elsewhere(_compute, str(graph.resolve()), list(inputs), list(outputs), name)
        return [np.load(Path(name) / f"{key}.npy") for key in outputs]


def _elsewhere(function: Callable[..., None], *arguments: object) -> None:
    # -P keeps the current folder, which may be a model's, out of the import path.
    command, job = [sys.executable, "-P", "-m", __name__, function.__name__], json.dumps(arguments)
    done = subprocess.run(command, input=job, capture_output=True, text=True, errors="replace")
    if done.returncode < 0:
        raise RuntimeFailure(f"MNN crashes on this model (signal {-done.returncode})")
    if done.returncode:
        raise RuntimeFailure(done.stderr.strip().rpartition("\n")[2])


def _compute(graph: str, inputs: list[str], outputs: list[str], folder: str) -> None:
    given = {key: np.load(Path(folder) / f"{key}.npy") for key in inputs}
    for key, values in zip(outputs, run_graph(Path(graph), given, outputs), strict=True):
        np.save(Path(folder) / key, values)


def _answer(
    folder: str, settings: dict[str, Any], asked: dict[str, Any], adapter: str | None, results: str
) -> None:
    runtime, questions = Runtime(Path(folder), settings), Questions(**asked)
    runtime = runtime.with_adapter(adapter) if adapter else runtime
    if questions.steps and runtime.attachments.has_encoders:
        # MNN 3.4 takes M-RoPE's positions from the last text that it encoded, unchecked.
        runtime.encode(" 1" * 2 * len(questions.steps[0]))
    rows = [runtime.logits(step) for step in questions.steps]
    np.save(Path(results) / "logits.npy", np.concatenate(rows) if rows else np.empty(0))
    prompts = [runtime.prompt(messages) for messages in questions.chats]
    answers = {
        "text_ids": [runtime.encode(text) for text in questions.texts],
        "prompts": prompts,
        "prompt_ids": [runtime.encode(prompt) for prompt in prompts],
        "stops": [runtime.is_stop(token) for token in questions.stop_ids],
    }
    (Path(results) / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*json.load(sys.stdin))
    except JaxconvError as error:
        sys.exit(str(error))
