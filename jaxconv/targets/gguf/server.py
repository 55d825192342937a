"""Running a file in llama.cpp, through its server. That listens on a private socket, not a port."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.targets.output import Messages, RuntimeFailure

_PROGRAM, _SOCKET = "llama-server", "server.sock"
# It gives logits only as the likeliest tokens after a whole request.
_LIKELIEST, _PREFILL_SAMPLES = 512, 8


def require_server() -> None:
    if not shutil.which(_PROGRAM):
        raise JaxconvError(f"this needs llama.cpp: put its {_PROGRAM} on PATH")


class Server:
    def __init__(self, path: Path, context: int, *, templated: bool, greedy: bool) -> None:
        self._templated, self._sampling = templated, {"temperature": 0} if greedy else {}
        self._folder = folder = Path(tempfile.mkdtemp(prefix="jaxconv-"))
        options = [
            "--host",
            str(folder / _SOCKET),
            "-c",
            str(context),
            "-np",
            "1",
            "--cache-ram",
            "0",
        ]
        switches = ["--jinja", "--offline", "--no-webui", "--no-warmup"]
        # Its own variables could open a port, or swap the model.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("LLAMA_")}
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [_PROGRAM, "-m", path.resolve(), *options, *switches],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
            )
        self.close = weakref.finalize(self, _stop, self._process, folder)
        while self._process.poll() is None:
            with suppress(OSError, HTTPException), self._connect() as connection:
                connection.request("GET", "/health")
                if connection.getresponse().status == HTTPStatus.OK:
                    return
            time.sleep(0.02)
        raise self._failure(f"llama.cpp cannot load {path}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def encode(self, text: str) -> list[int]:
        return list(self._post("/tokenize", content=text, add_special=True)["tokens"])

    def prompt(self, messages: Messages) -> str:
        if not self._templated:
            return "".join(message["content"] for message in messages)
        return str(self._post("/apply-template", messages=list(messages))["prompt"])

    def is_stop(self, token: int) -> bool:
        result = self._post("/completion", prompt=[token], n_predict=2, logit_bias=[[token, 1e6]])
        return bool(result["stop_type"] == "eos")

    def logits(self, steps: Sequence[Sequence[int]], vocabulary: int) -> NDArray[np.float32]:
        """After each step, and after some shorter prompts. Each row lacks a constant."""
        tokens = [token for step in steps for token in step]
        logits = np.full((len(tokens), vocabulary), np.nan, np.float32)
        ends = np.cumsum([len(step) for step in steps], dtype=int).tolist()
        earlier = np.linspace(1, ends[0], _PREFILL_SAMPLES, dtype=int).tolist() if ends else []
        # It keeps the cache of the last request, so that only the new tokens are computed.
        for end in sorted({*earlier, *ends}):
            # A fixed choice, since it fails on a token that is part of a character.
            fixed = {"n_predict": 1, "n_probs": _LIKELIEST, "grammar": "root ::= [ -~]+"}
            result = self._post("/completion", prompt=tokens[:end], **fixed)
            for entry in result["completion_probabilities"][0]["top_logprobs"]:
                logits[end - 1, entry["id"]] = (
                    np.inf if entry["logprob"] is None else entry["logprob"]
                )
        return logits

    def reply(self, messages: Messages, limit: int) -> Iterator[str]:
        if not (prompt := self.prompt(messages)):
            raise JaxconvError("the prompt is empty")
        with self._request("/completion", prompt=prompt, n_predict=limit, stream=True) as response:
            for event in (json.loads(line[5:]) for line in response if line.startswith(b"data:")):
                if "error" in event:
                    raise RuntimeFailure(f"llama.cpp fails: {event['error']['message']}")
                yield event["content"]

    def _post(self, route: str, **body: Any) -> Any:
        with self._request(route, **body) as response:
            return json.loads(response.read().decode(errors="replace"))

    @contextmanager
    def _request(self, route: str, **body: Any) -> Iterator[HTTPResponse]:
        try:
            with self._connect() as connection:
                connection.request("POST", route, json.dumps(self._sampling | body))
                response = connection.getresponse()
                if response.status != HTTPStatus.OK:
                    message = json.loads(response.read())["error"]["message"]
                    raise RuntimeFailure(f"llama.cpp fails: {message}")
                yield response
        except (OSError, HTTPException):
            raise self._failure("llama.cpp crashes on this model") from None

    @contextmanager
    def _connect(self) -> Iterator[HTTPConnection]:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self._folder / _SOCKET))
            yield connection

    def _failure(self, what: str) -> RuntimeFailure:
        lines = (self._folder / "log").read_text(errors="replace").splitlines()
        causes = [line for line in lines if " E " in line or "error" in line or "ASSERT" in line]
        self.close()
        return RuntimeFailure(f"{what}: {causes[0]}" if causes else what)


def _stop(process: subprocess.Popen[bytes], folder: Path) -> None:
    process.kill()
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)
