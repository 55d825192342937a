"""Nothing is lost, whatever stops a run."""

import os
import shutil
import signal
from types import SimpleNamespace

import pytest

import jaxconv
from jaxconv import JaxconvError
from jaxconv.engine import staging
from tests.support.program import contents, run_jaxconv


@pytest.fixture
def old(llama, tmp_path):
    """An earlier output with some of the user's own files in it, alone in its parent."""
    output = tmp_path / "models" / "old"
    jaxconv.convert(llama.folder, output, bits=8, separate_embed=True)
    (output / "notes").mkdir()
    (output / "notes" / "a.txt").write_text("mine")
    (output / "README.md").write_text("mine too")
    return output


def assert_replaced(llama, old, tmp_path):
    jaxconv.convert(llama.folder, old, force=True)
    jaxconv.convert(llama.folder, tmp_path / "fresh")
    users = {"notes/a.txt": b"mine", "README.md": b"mine too"}
    assert contents(old) == contents(tmp_path / "fresh") | users
    assert os.listdir(old.parent) == ["old"]


def test_an_output_is_replaced_only_by_force(llama, old, tmp_path):
    before = contents(old)
    with pytest.raises(JaxconvError, match="--force"):
        jaxconv.convert(llama.folder, old)
    assert contents(old) == before
    assert_replaced(llama, old, tmp_path)


def test_replacing_without_an_atomic_exchange(llama, old, tmp_path, monkeypatch):
    monkeypatch.setattr(staging.ctypes, "CDLL", lambda name: None)
    assert_replaced(llama, old, tmp_path)


def test_an_empty_folder_needs_no_force(llama, out):
    out.mkdir()
    assert jaxconv.convert(llama.folder, out).load.exists()


def test_a_link_to_the_output_stays_a_link(llama, old, tmp_path):
    (tmp_path / "link").symlink_to(old)
    jaxconv.convert(llama.folder, tmp_path / "link", force=True)
    assert (tmp_path / "link").is_symlink()
    assert not (old / "embeddings_bf16.bin").exists()


def test_files_that_are_not_ours_are_never_replaced(llama, source, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    before = contents(tmp_path)
    for origin, output, message in [
        (source, source, "holds the source"),
        (source, tmp_path, "holds the source"),
        (llama.folder, source, "config.json was not written by jaxconv"),
        (source, tmp_path / "file", "is a file"),
        (source, tmp_path / "file" / "inside", "is a file, so the output cannot go inside it"),
        (source, ".", "is in use"),
    ]:
        with pytest.raises(JaxconvError, match=message):
            jaxconv.convert(origin, output, force=True)
    assert contents(tmp_path) == before


def signal_before(function, name):
    return f"""
import os, signal, time, jaxconv.engine.staging as staging
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
original = {function}
def signalled(*arguments):
    os.kill(os.getpid(), signal.{name})
    time.sleep(0.05)
    return original(*arguments)
{function} = signalled
"""


@pytest.mark.parametrize(
    ("fault", "status", "leaves_files"),
    [
        (signal_before("os.pwrite", "SIGKILL"), -signal.SIGKILL, True),
        (signal_before("staging._swap", "SIGKILL"), -signal.SIGKILL, True),
        (signal_before("os.fsync", "SIGINT"), 130, False),
        (signal_before("os.pwrite", "SIGTERM"), 130, False),
        ("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (100_000, 100_000))", 1, False),
    ],
    ids=["kill while writing", "kill before the swap", "ctrl-c", "terminate", "no room"],
)
def test_a_stopped_run_leaves_the_old_output(llama, old, tmp_path, fault, status, leaves_files):
    before = contents(old)
    result = run_jaxconv("convert", llama.folder, "-o", old, "--force", before=fault)
    assert result.returncode == status
    assert "Traceback" not in result.stderr
    assert contents(old) == before
    assert (os.listdir(old.parent) != ["old"]) == leaves_files
    assert_replaced(llama, old, tmp_path)


def test_a_kill_just_after_the_swap_loses_none_of_the_users_files(llama, old, tmp_path):
    fault = """
import os, jaxconv.engine.staging as staging
swap = staging._swap
staging._swap = lambda *arguments: (swap(*arguments), os._exit(9))
"""
    assert run_jaxconv("convert", llama.folder, "-o", old, "--force", before=fault).returncode == 9
    assert_replaced(llama, old, tmp_path)


def test_a_disk_without_room_is_refused_at_once(llama, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(JaxconvError, match="its disk has 1,000 free"):
        jaxconv.convert(llama.folder, out)
    assert not os.listdir(out.parent)
