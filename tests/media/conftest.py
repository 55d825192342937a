from functools import cache

import pytest
import torch

import jaxconv
from jaxconv.model.encoders import deepseek_vl, fastvlm, segment_anything
from tests.support import makers, media


@pytest.fixture(autouse=True)
def small_towers(monkeypatch):
    monkeypatch.setitem(deepseek_vl.TOWERS, "siglip_large_patch16_384", media.DEEPSEEK_TOWER)
    monkeypatch.setattr(segment_anything, "SIZES", segment_anything.Sizes(**media.SEGMENTER))
    monkeypatch.setattr(fastvlm, "STAGES", makers.STAGES)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def source_of(tmp_path_factory):
    return cache(lambda name: media.BUILDERS[name](tmp_path_factory.mktemp("media")))


@pytest.fixture(scope="session")
def in_floats(source_of, tmp_path_factory):
    @cache
    def convert(name):
        output = tmp_path_factory.mktemp("floats") / "out"
        return jaxconv.convert(source_of(name).folder, output, bits=16, visual_bits=16).output

    return convert
