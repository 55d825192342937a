"""Planning a checkpoint folder: a config, and a safetensors file for each rank."""

from functools import partial

from jaxconv.engine.plan import Job, Piece, Plan
from jaxconv.errors import JaxconvError
from jaxconv.families.architecture import QUERY, layer_scope
from jaxconv.files import json_bytes
from jaxconv.recipe import Recipe
from jaxconv.reports import TensorInfo
from jaxconv.sources.opened import CheckpointSource
from jaxconv.targets.codes import Schemes
from jaxconv.targets.target import Manifest, Target
from jaxconv.targets.tokenizer_files import tokenizer_documents
from jaxconv.targets.trtllm.config import checkpoint_config, choose_model
from jaxconv.targets.trtllm.layout import CONFIG_FILE, Layout, rank_file
from jaxconv.targets.trtllm.ranks import rank_entries
from jaxconv.targets.trtllm.schemes import choose_schemes


def _plan(source: CheckpointSource, schemes: Schemes, recipe: Recipe, manifest: Manifest) -> Plan:
    model, kind, ranks = source.model, choose_model(source.model), recipe.tp or 1
    linear = schemes.matrices[layer_scope(0) + QUERY]
    if not linear.is_float and not recipe.sm:  # nothing in a checkpoint would show a wrong guess
        raise JaxconvError(
            "integer weights are laid out for one kind of GPU; say which with --sm: "
            "90 for Hopper, or for others their own, such as 80, 86, 89 or 120"
        )
    layout = Layout(model, schemes, ranks, recipe.sm)
    for rank in range(ranks):
        for entry in rank_entries(model, kind, rank, ranks):
            layout.add(entry, rank)
    headers = [file.encode_header() for file in layout.ranks]

    def place(rank: int, offset: int) -> tuple[str, int]:
        return rank_file(rank), len(headers[rank]) + offset

    config, notes = checkpoint_config(model.architecture, kind, linear, ranks)
    return Plan(
        sizes=dict(place(rank, file.size) for rank, file in enumerate(layout.ranks)),
        jobs=[
            Job(*job, tuple(place(*each) for each in layout.places[key]))
            for key, job in layout.jobs.items()
            if job[1].size
        ],
        pieces=[Piece(rank_file(n), 0, partial(bytes, header)) for n, header in enumerate(headers)],
        documents={CONFIG_FILE: partial(json_bytes, config), **tokenizer_documents(source)},
        entry=CONFIG_FILE,
        tensors=[
            TensorInfo(name, shape, text, size, *place(rank, offset))
            for rank, file in enumerate(layout.ranks)
            for name, shape, text, size, offset in file.labels
        ],
        notes=[*schemes.notes, *notes],
    )


_OPTIONS = ("bits", "block", "sym", "method", "calib", "sm", "tp")
TARGET = Target("trtllm", _OPTIONS, choose_schemes, _plan)
