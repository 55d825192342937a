"""Run by test_cluster.py, beside a cluster of two nodes that has a namespace to itself."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import ray

import jaxconv
from jaxconv.engine import cluster, threads
from jaxconv.engine.remote import convert_tiles
from tests.support.program import contents, run_jaxconv
from tests.support.ray_cluster import ADDRESS, start_node

MODELS = Path(os.environ["MODELS"])
SCHEMES = {"mnn": {}, "gguf": {"to": "gguf", "type": "q8_0"}, "trtllm": {"to": "trtllm", "tp": 2}}
SMALL_TASKS = """
from jaxconv.engine import cluster, threads
cluster.TASK_TILES, threads.TILE_WEIGHTS["cpu"] = (0, 0), 2**17
"""


def jobs(folder):
    source = str(MODELS / "large")
    return [{"source": source, "output": str(folder / name), **o} for name, o in SCHEMES.items()]


def processes(name):
    """Their ids, and those of their parents."""
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if name in (path / "cmdline").read_text().split("\0")[0]:
                found[int(path.name)] = int(
                    (path / "stat").read_text().rpartition(")")[2].split()[1]
                )
    return found


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    assert jaxconv.batch(jobs(folder)).passed
    return contents(folder)


@pytest.fixture(scope="module", autouse=True)
def connection():
    with cluster.connected(ADDRESS), pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "TASK_TILES", (0, 0))
        patch.setitem(threads.TILE_WEIGHTS, "cpu", 2**17)
        yield


def test_one_model_is_split_over_both_nodes(expected, tmp_path):
    busy = set()
    result = jaxconv.batch(
        jobs(tmp_path), ray=ADDRESS, progress=lambda *_: busy.update(processes("ray::as_").values())
    )
    assert result.passed, result
    assert len(busy) == len(ray.nodes()) == 2
    assert contents(tmp_path) == expected


def test_workers_are_killed(expected, tmp_path):
    killed = []

    def kill(label, done, total):
        if label == "Converting" and not killed and done < total / 2:
            for worker in processes("ray::as_"):
                os.kill(worker, signal.SIGKILL)
                killed.append(worker)

    assert jaxconv.batch(jobs(tmp_path), ray=ADDRESS, progress=kill).passed
    assert killed and contents(tmp_path) == expected


def test_the_driver_is_killed_and_run_again(expected, tmp_path):
    folder, file = tmp_path / "outputs", tmp_path / "jobs.toml"
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in job.items()) for job in jobs(folder))
    file.write_text("".join(f"[[job]]\n{table}" for table in tables))
    dying = "progress=lambda label, *_: label == 'Converting' and os.kill(os.getpid(), 9)"
    code = (
        f"{SMALL_TASKS}import jaxconv, os\njaxconv.batch({str(file)!r}, ray={ADDRESS!r}, {dying})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert [name[0] for name in os.listdir(folder)] == ["."] * 3
    again = run_jaxconv("batch", file, "--ray", ADDRESS, before=SMALL_TASKS)
    assert again.returncode == 0, again.stderr
    assert contents(folder) == expected and sorted(os.listdir(folder)) == sorted(SCHEMES)


def test_a_calibrated_job_runs_on_one_worker_and_others_fail_alone(tmp_path):
    (text := tmp_path / "text.txt").write_text("The cat and the dog. " * 60)
    broken = shutil.copytree(MODELS / "small", tmp_path / "broken") / "model.safetensors"
    broken.write_bytes(broken.read_bytes()[:-2000] + b"\xff" * 2000)
    search = {"source": MODELS / "small", "method": "search", "calib": text}
    tables = [
        search | {"output": tmp_path / "far"},
        {"source": broken.parent, "output": tmp_path / "never"},
        {"source": MODELS / "small", "output": tmp_path / "nor this", "device": "gpu"},
    ]
    first, second, third = jaxconv.batch(tables, ray=ADDRESS).jobs
    assert first.status == "converted"
    assert "holds a NaN" in second.error and "has no GPU" in third.error
    jaxconv.convert(output=tmp_path / "near", **search)
    assert contents(tmp_path / "far") == contents(tmp_path / "near")
    assert not list(tmp_path.glob(".*")) and not (tmp_path / "never").exists()


def test_a_worker_leaves_another_runs_file_alone(tmp_path):
    sent = []

    def spy(self, *_):
        return lambda *arguments: sent.append(arguments) or original(self, *_)(*arguments)

    original = cluster.Cluster._task
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster.Cluster, "_task", spy)
        assert jaxconv.batch(jobs(tmp_path)[:1], ray=ADDRESS).passed
    _, tiles, seal, device = sent[0]
    (name,) = (Path(name) for name in seal.offsets if name.endswith(".weight"))
    name.parent.mkdir(parents=True)
    for path in map(Path, seal.offsets):
        path.write_bytes(b"another run's")
    with pytest.raises(jaxconv.JaxconvError, match="does not see the driver's"):
        convert_tiles(tiles, seal, device)
    assert {path.read_bytes() for path in name.parent.iterdir()} == {b"another run's"}


def test_a_whole_node_is_lost(expected, tmp_path):
    second = [max(processes("raylet"))]

    def kill(label, done, total):
        if label == "Converting" and second:
            os.kill(second.pop(), signal.SIGKILL)

    assert jaxconv.batch(jobs(tmp_path), ray=ADDRESS, progress=kill).passed
    assert not second and contents(tmp_path) == expected


def test_tasks_keep_to_the_cards_that_they_are_given():
    """Ray only counts GPUs, so a node can claim some."""
    start_node(f"--address={ADDRESS}", "--num-gpus=2")
    automatic, on_cpus = cluster.Cluster(), cluster.Cluster("cpu")
    first, second = (
        automatic.call(lambda: (os.getpid(), os.getenv("CUDA_VISIBLE_DEVICES"))) for _ in range(2)
    )
    assert first[0] != second[0] and {first[1], second[1]} <= {"0", "1"}
    assert on_cpus.call(os.getenv, "JAX_PLATFORMS") == "cpu"
