"""Imports point one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TIERS = [
    "cli",
    "api",
    "comparison",
    "verification",
    "calibration",
    "targets",
    "sources",
    "engine",
    "model",
    "families",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("tier", TIERS)
def test_imports_point_down(tier):
    above = tuple(f"jaxconv.{name}." for name in TIERS[: TIERS.index(tier)])
    paths = list((ROOT / "jaxconv" / tier).rglob("*.py"))
    assert paths
    assert [(p.name, name) for p in paths for name in imports(p) if name.startswith(above)] == []


def test_kernels_know_nothing_of_the_rest():
    names = {name for path in (ROOT / "kernels").rglob("*.py") for name in imports(path)}
    assert "jax" in names
    assert [name for name in names if name.startswith("jaxconv.")] == []


def test_what_every_tier_shares_knows_none_of_them():
    paths = [path for path in (ROOT / "jaxconv").glob("*.py") if not path.name.startswith("_")]
    tiers = tuple(f"jaxconv.{name}." for name in TIERS)
    assert paths
    assert [(p.name, name) for p in paths for name in imports(p) if name.startswith(tiers)] == []
