import signal

import pytest

import jaxconv
from jaxconv.calibration import fitting
from tests.support.models import edit_tensors, read_tensors
from tests.support.program import contents, run_jaxconv

pytestmark = pytest.mark.usefixtures("little_text")

KILL_IN_LAYER_1 = """
import os, signal
from jaxconv.calibration import run, text
text.SEQUENCES, text.LENGTH = 16, 64
original = run.calibrate_layer
def dying(model, index, *rest):
    return os.kill(os.getpid(), signal.SIGKILL) if index else original(model, index, *rest)
run.calibrate_layer = dying
"""


def interrupt(source, out):
    def stop(stage, done, total):
        if (stage, done) == ("Calibrating", 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        jaxconv.convert(source, out, method="gptq", progress=stop)


def test_a_killed_run_goes_on_to_the_same_bytes(llama, tmp_path, out):
    arguments = ["convert", llama.folder, "-o", out, "--method", "gptq"]
    assert run_jaxconv(*arguments, before=KILL_IN_LAYER_1).returncode == -signal.SIGKILL
    assert not out.exists()
    steps = []
    result = jaxconv.convert(llama.folder, out, method="gptq", progress=lambda *s: steps.append(s))
    assert steps[0] == ("Calibrating", 1, 3)
    assert "calibration resumed after layer 0" in result.notes
    jaxconv.convert(llama.folder, tmp_path / "whole", method="gptq")
    assert contents(out) == contents(tmp_path / "whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "whole"]


@pytest.mark.parametrize("change", ["weight", "bits", "method"])
def test_work_for_anything_else_is_dropped(source, tmp_path, out, change):
    interrupt(source, out)
    options = {
        "method": "rtn" if change == "method" else "gptq",
        "bits": 8 if change == "bits" else 4,
    }
    if change == "weight":
        name = "model.layers.0.mlp.up_proj.weight"
        tensor = read_tensors(source)[name]
        tensor[100, 100] += 1
        edit_tensors(source, {name: tensor})
    assert not jaxconv.convert(source, out, **options).notes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "source"]


def test_other_files_among_the_leftovers_stay(source, tmp_path, out):
    interrupt(source, out)
    (leftovers,) = tmp_path.glob(".out.*")
    (leftovers / "mine.safetensors").write_text("mine")
    jaxconv.convert(source, out)
    assert contents(leftovers) == {"mine.safetensors": b"mine"}


def test_an_accelerators_wrong_codes_stop_the_run(llama, out, monkeypatch):
    sound = fitting._kernel

    def shuffling(scheme, platform):
        def fit(weights, *others):
            return sound(scheme, "cpu")(weights[::-1] if len(weights) == 256 else weights, *others)

        return fit

    monkeypatch.setattr(fitting, "_is_suspect", lambda scheme: True)
    with monkeypatch.context() as faulty:
        faulty.setattr(fitting, "_kernel", shuffling)
        with pytest.raises(jaxconv.JaxconvError, match=r"weights for layers\.0\.mlp\.gate_proj"):
            jaxconv.convert(llama.folder, out, method="gptq", bits=3)
    assert not out.exists()
    assert jaxconv.convert(llama.folder, out, method="gptq", bits=3).output.exists()
