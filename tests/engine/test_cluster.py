"""The cases of cluster_cases.py, on real Ray, and the sharing out of pages."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from jaxconv.engine import remote
from jaxconv.engine.pages import PAGE, WholePages
from jaxconv.engine.remote import Seal, cache_of, convert_tiles
from tests.support.models import Tiny
from tests.support.ray_cluster import ISOLATED, beside_a_cluster


def test_on_two_nodes(tmp_path, unavailable):
    if subprocess.run(["env", *ISOLATED, "true"]).returncode:
        unavailable("a network namespace cannot be made")
    Tiny.build(
        "llama", tmp_path / "large", vocab_size=8192, hidden_size=256, intermediate_size=1024
    )
    Tiny.build("llama", tmp_path / "small", num_hidden_layers=1)
    cases = Path(__file__).with_name("cluster_cases.py")
    inner = [
        "-m",
        "pytest",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "-xq",
        "--durations=0",
        cases,
    ]
    done = subprocess.run(
        beside_a_cluster(sys.executable, *inner),
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MODELS": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        timeout=400,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "7 passed" in done.stdout


def test_no_two_hosts_write_one_page():
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, 40 * PAGE + 7, np.uint8)
    cuts = np.sort([0, len(data), 3 * PAGE, *rng.integers(0, len(data), 60)])
    file, writers = np.zeros_like(data), {}

    def writer(host):
        def write(name, offset, part):
            file[offset : offset + len(part)] = np.frombuffer(part, np.uint8)
            for page in range(offset // PAGE, -(-(offset + len(part)) // PAGE) if len(part) else 0):
                assert writers.setdefault(page, host) == host

        return write

    hosts = [WholePages(writer(host)) for host in range(3)]
    for index in rng.permutation(len(cuts) - 1):
        hosts[index // 4 % 3].write("file", cuts[index], data[cuts[index] : cuts[index + 1]])
    for fragment in (fragment for host in hosts for fragment in host.leftovers()):
        writer("driver")(*fragment)
    np.testing.assert_array_equal(file, data)
    assert 5 < list(writers.values()).count("driver") <= 17


def test_only_workers_on_other_hosts_flush(tmp_path, monkeypatch):
    (file := tmp_path / "file").write_bytes(b"seal")
    with file.open("rb") as own:
        seal = Seal(b"seal", {str(file): 0}, {str(file): cache_of(own.fileno())})
    job = SimpleNamespace(places=[(str(file), 0)])
    tiles, flushed = [SimpleNamespace(segments=[SimpleNamespace(jobs=[job])])], []
    monkeypatch.setattr(remote, "_worker", lambda _: SimpleNamespace(run=lambda *_: []))
    monkeypatch.setattr(os, "fsync", flushed.append)
    convert_tiles(tiles, seal, "cpu")
    assert not flushed
    monkeypatch.setattr(remote, "_BOOT_ID", file)
    convert_tiles(tiles, seal, "cpu")
    assert len(flushed) == 1
