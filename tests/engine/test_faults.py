"""Whatever stops a run, in any format, the old output stays whole and nothing looks finished."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys

import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.engine import threads
from jaxconv.targets.target import FORMATS
from tests.support.models import Tiny
from tests.support.program import contents

pytestmark = pytest.mark.parametrize("to", FORMATS)

# Copies the models' folder as it stands before each change to it: what a kill there would leave.
SNAPSHOTS = """
import itertools, os, subprocess, sys, threading, jaxconv
source, output, to, copies = sys.argv[1:]
count, lock = itertools.count(), threading.Lock()
def copy():
    with lock:
        subprocess.run(["cp", "-a", os.path.dirname(output), f"{copies}/{next(count)}"])
def before(original):
    calls = itertools.count()
    return lambda *given, **named: (next(calls) % 6 > 2 or copy(), original(*given, **named))[1]
for name in ("mkdir", "pwrite", "fsync", "rename", "replace", "unlink", "rmdir"):
    setattr(os, name, before(getattr(os, name)))
jaxconv.convert(source, output, to=to, bits=16, force=True)
"""


@pytest.fixture(scope="module")
def sources(llama, tmp_path_factory):
    neox = Tiny.build("gpt_neox", tmp_path_factory.mktemp("neox"), intermediate_size=512)
    return dict.fromkeys(FORMATS, llama.folder) | {"ggmf": neox.folder}


class Replacing:
    """An earlier output, alone in its folder, and a run that would replace it."""

    def __init__(self, source, folder, to):
        self.source, self.folder, self.to = source, folder, to
        self.run(bits=32)
        self.before = contents(folder)

    def run(self, folder=None, bits=16, **options):
        output = (folder or self.folder) / "old"
        return jaxconv.convert(self.source, output, to=self.to, bits=bits, force=True, **options)

    def assert_untouched(self):
        assert contents(self.folder) == self.before and os.listdir(self.folder) == ["old"]


@pytest.fixture
def job(sources, tmp_path, to):
    return Replacing(shutil.copytree(sources[to], tmp_path / "sóurce"), tmp_path / "módels", to)


def visible(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


def test_a_kill_at_any_point(job, tmp_path, to):
    (copies := tmp_path / "copies").mkdir()
    arguments = [job.source, job.folder / "old", to, copies]
    subprocess.run([sys.executable, "-c", SNAPSHOTS, *arguments], check=True)
    after, states = contents(job.folder), [visible(copy) for copy in copies.iterdir()]
    assert len(states) > 12 and job.before in states and after in states
    for copy, state in zip(copies.iterdir(), states, strict=True):
        assert state in (job.before, after)
        job.run(copy)
        assert contents(copy) == after and os.listdir(copy) == ["old"]


def test_ctrl_c(job):
    previous, calls = signal.signal(signal.SIGINT, signal.default_int_handler), itertools.count()
    with pytest.raises(KeyboardInterrupt):
        job.run(progress=lambda *_: next(calls) or os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, previous)
    job.assert_untouched()


@pytest.mark.parametrize(
    ("function", "calls", "number"),
    [
        ("pwrite", 0, errno.ENOSPC),
        ("pwrite", 9, errno.ENOSPC),
        ("fsync", 0, errno.ENOSPC),
        ("mkdir", 1, errno.EACCES),  # permissions do not bind a test that runs as root
    ],
)
def test_a_full_disk_or_an_unwritable_folder(job, monkeypatch, function, calls, number):
    def failing(*arguments):
        if next(count) >= calls:
            raise OSError(number, os.strerror(number))
        return original(*arguments)

    original, count = getattr(os, function), itertools.count()
    with monkeypatch.context() as patch, pytest.raises(JaxconvError, match=os.strerror(number)):
        patch.setattr(os, function, failing)
        job.run()
    job.assert_untouched()


def test_two_runs_onto_one_output(job):
    def second_run(*_):
        with pytest.raises(JaxconvError, match="another jaxconv run"):
            job.run(bits=32)
        assert visible(job.folder) == job.before

    assert jaxconv.inspect(job.run(progress=second_run).output).manifest["recipe"] == {"bits": 16}


def test_a_source_that_shrinks(job, monkeypatch):
    monkeypatch.setitem(threads.TILE_WEIGHTS, "cpu", 4096)
    with pytest.raises(JaxconvError, match=r"model\.safetensors ends early"):
        job.run(progress=lambda *_: os.truncate(job.source / "model.safetensors", 9))
    job.assert_untouched()
