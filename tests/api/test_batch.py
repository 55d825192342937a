import json
import os
from collections import Counter

import pytest
import torch

import jaxconv
from jaxconv import JaxconvError
from jaxconv.cli.app import run
from jaxconv.model.tensor import FilePlane
from tests.support.adapters import Tuned
from tests.support.models import Tiny, edit_tensors
from tests.support.program import contents

JOBS = """
[[job]]
source = "../source"
output = "out/four"

[[job]]
source = "../source"
output = "out/é.gguf"
to = "gguf"
type = "q8_0"

[[job]]
source = "../source"
output = "out/ruled"
head-bits = 8
[[job.recipe.rule]]
match = "*.down_proj"
bits = 16
"""
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def file(source, tmp_path):
    (tmp_path / "jobs").mkdir()
    path = tmp_path / "jobs" / "jobs.toml"
    path.write_text(JOBS, "utf-8-sig", newline="\r\n")
    return path


def statuses(*arguments, **options):
    return [job.status for job in jaxconv.batch(*arguments, **options).jobs]


def test_a_source_is_read_once_and_gives_the_same_bytes(tmp_path, monkeypatch):
    tiny = Tiny.build("qwen2", tmp_path / "source", hidden_size=256, num_hidden_layers=1)
    schemes = [
        {},
        {"bits": 3, "block": 32},
        {"to": "gguf"},
        {"to": "onnx"},
        {"to": "trtllm", "bits": 8, "sm": 80},
    ]
    for number, options in enumerate(schemes):
        jaxconv.convert(tiny.folder, tmp_path / "alone" / str(number), **options)
    read, original, calls = Counter(), FilePlane.read, []

    def counting(plane, start, stop, out):
        read[plane.offset] += len(out) * (plane.width > 1)
        original(plane, start, stop, out)

    monkeypatch.setattr(FilePlane, "read", counting)
    jobs = [
        {"source": tiny.folder, "output": tmp_path / "together" / str(number), **options}
        for number, options in enumerate(schemes)
    ]
    assert jaxconv.batch(jobs, progress=lambda *call: calls.append(call)).passed
    assert contents(tmp_path / "together") == contents(tmp_path / "alone")
    assert read.total() == 2 * sum(p.numel() for p in tiny.model.parameters() if p.ndim == 2)
    overall = [call[1:] for call in calls if call[0] == "All jobs"]
    assert overall == sorted(overall) and overall[-1][0] == overall[-1][1] > 0


def test_a_file_that_names_no_gpu_runs_unchanged_once_the_batch_does(llama, tmp_path):
    file, job = tmp_path / "jobs.toml", '[[job]]\nsource = "{}"\noutput = "{}"\n{}\n'
    trtllm = 'to = "trtllm"\nbits = 8\n'
    options = {"open": trtllm, "own": trtllm + "recipe = {sm = 90}", "mnn": ""}
    file.write_text("".join(job.format(llama.folder, *each) for each in options.items()))
    assert statuses(file, dry_run=True) == ["failed", "planned", "planned"]
    assert statuses(file, sm=80) == ["converted"] * 3
    made = (json.loads((tmp_path / name / "jaxconv.json").read_text()) for name in options)
    assert [manifest["recipe"].get("sm") for manifest in made] == [80, 90, None]


def test_outputs_are_skipped_until_something_changes(file, source, monkeypatch):
    assert statuses(file, dry_run=True) == ["planned"] * 3
    assert not (file.parent / "out").exists()
    assert statuses(file) == ["converted"] * 3
    monkeypatch.chdir(file.parent)
    assert statuses(file.name, force=True) == ["up to date"] * 3

    file.write_text(JOBS.replace("head-bits = 8", "head-bits = 4"))
    *_, changed = jaxconv.batch(file).jobs
    assert changed.status == "failed" and "--force" in changed.error
    os.truncate(file.parent / "out" / "é.gguf", 100_000)
    assert statuses(file, force=True) == ["up to date", "converted", "converted"]
    (file.parent / "out" / "four" / "tokenizer.mtok").unlink()
    assert statuses(file, force=True) == ["converted", "up to date", "up to date"]

    before = (source / "model.safetensors").stat()
    edit_tensors(source, {UP: torch.ones(256, 128, dtype=torch.bfloat16)})
    os.utime(source / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert statuses(file, force=True) == ["converted"] * 3


def test_adapters_and_a_target_size_can_be_up_to_date(llama, tmp_path, little_text):
    adapter = Tuned.build(llama.model, tmp_path / "adapter")
    options = [{"lora": adapter.folder}, {"lora": {"a": adapter.folder}, "lora_split": True}]
    options += [{"target_bpw": 6}]
    jobs = [
        {"source": llama.folder, "output": tmp_path / str(n), **o} for n, o in enumerate(options)
    ]
    assert statuses(jobs) == ["converted"] * 3
    assert statuses(jobs) == ["up to date"] * 3
    adapter.edit({})
    assert statuses(jobs, force=True) == ["converted", "converted", "up to date"]


def test_every_plan_is_checked_first_and_a_failure_stops_no_other(llama, source, tmp_path):
    edit_tensors(source, {UP: torch.full((256, 128), 1e6, dtype=torch.bfloat16)})
    jaxconv.convert(llama.folder, tmp_path / "0", bits=8)
    cases = [
        ({"source": llama.folder, "force": True}, None),
        ({"source": source, "bits": 32}, None),
        ({"source": source, "bits": 16}, "too large for float16"),
        ({"source": source}, None),
        ({"source": tmp_path / "absent"}, "neither a folder"),
        ({"source": source, "bitz": 3}, "did you mean `bits`"),
        ({"source": source, "to": "ggmf"}, "only GPT-NeoX"),
        ({"source": source, "lora_split": "no"}, "must be true or false"),
        ({"source": source, "output": tmp_path / "1"}, "job 2 has the same output"),
        ({"source": source, "output": tmp_path / "1" / "inner"}, "inside the output of job 2"),
        ({"source": tmp_path / "0"}, "reads the output of job 1"),
        ({}, "`source` is missing"),
    ]
    jobs, ended = [{"output": tmp_path / str(n)} | case for n, (case, _) in enumerate(cases)], []
    result = jaxconv.batch(jobs, report=lambda job: ended.append(job.number))
    assert not result.passed
    for job, (_, cause) in zip(result.jobs, cases, strict=True):
        assert job.status == "converted" if cause is None else cause in job.error
    assert ended[-4:] == [1, 2, 3, 4]
    assert sorted(os.listdir(tmp_path)) == ["0", "1", "3", "source"]


def test_the_summary_and_the_exit_status(file, capfd):
    assert run(["batch", str(file)]) == 0
    assert "3 converted in" in capfd.readouterr().out
    file.write_text(JOBS + '[[job]]\nsource = "\\u001b[31m"\noutput = "x"\n')
    assert run(["batch", str(file), "--json"]) == 1
    printed = capfd.readouterr()
    assert [job["status"] for job in json.loads(printed.out)["jobs"]][2:] == [
        "up to date",
        "failed",
    ]
    assert printed.err.startswith("error: job 4: \\x1b[31m is neither")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has 0 jobs"),
        ("[job]\nsource = 'a'", r"its own \[\[job\]\] heading"),
        ("bits = 4\n" + JOBS, "`bits` is outside any job"),
        ("[[job]\n", "not valid TOML"),
    ],
)
def test_a_file_that_holds_no_jobs(tmp_path, text, cause):
    (tmp_path / "jobs.toml").write_text(text)
    with pytest.raises(JaxconvError, match=cause):
        jaxconv.batch(tmp_path / "jobs.toml")


def test_it_does_not_matter_where_a_batch_is_started(file, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert statuses("jobs/jobs.toml") == ["converted"] * 3
    monkeypatch.chdir(file.parent / "out")
    assert statuses("../jobs.toml") == ["up to date"] * 3
    (source / "config.json").touch()
    error = jaxconv.batch("../jobs.toml").jobs[0].error
    assert f"is out of date: {source / 'config.json'} has changed" in error
