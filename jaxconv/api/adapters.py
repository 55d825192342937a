"""What the `lora` options add to a conversion."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from jaxconv.engine.plan import Plan
from jaxconv.errors import JaxconvError
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.sources.lora import Adapter, Lora, Request, merge, open_requests
from jaxconv.sources.lora.vocabulary import merged_tokenizer
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.targets.codes import regroup
from jaxconv.targets.mnn.config import GRAPH_FILE
from jaxconv.targets.mnn.lora.files import graph_file
from jaxconv.targets.mnn.lora.fresh import ModelHost, altered_modules
from jaxconv.targets.mnn.lora.plan import plan_graphs
from jaxconv.targets.mnn.plan import plan_mnn
from jaxconv.targets.mnn.schemes import choose_schemes
from jaxconv.targets.mnn.tokenizer import TokenizerFile


@dataclass(frozen=True)
class Adapters:
    requests: Sequence[Request]
    split: bool

    @classmethod
    def open(cls, lora: Lora, split: bool, scale: float | None) -> "Adapters":
        requests = open_requests(lora, scale)
        if not requests and (split or scale is not None):
            raise JaxconvError(f"--lora-{'split' if split else 'scale'} needs --lora")
        return cls(requests, split)

    def merged_into(self, checkpoint: Checkpoint) -> Checkpoint:
        return merge(checkpoint, self._merged())

    def tokenizer(self, own: Tokenizer, checkpoint: Checkpoint) -> Tokenizer:
        return merged_tokenizer(own, checkpoint, self._merged())

    def plan_mnn(
        self,
        checkpoint: Checkpoint,
        model: Model,
        tokenizer: TokenizerFile,
        recipe: Recipe,
        widened: Collection[str] = (),
    ) -> Plan:
        """The base's plan, with the graphs of any split adapters."""
        plan = plan_mnn(checkpoint, model, tokenizer, recipe, widened)
        if not self.split:
            return plan
        host = ModelHost(checkpoint, _as_written(model, recipe, widened))
        graphs = plan_graphs(self.requests, host, plan.files)
        base = cache(plan.documents[GRAPH_FILE])
        documents = dict(plan.documents) | graphs.documents(base)
        documents[GRAPH_FILE] = base
        return replace(plan, documents=documents, notes=[*plan.notes, *graphs.notes])

    def manifest_fields(self, model: Model, recipe: Recipe) -> dict[str, Any]:
        records = [r.record(graph_file(r.name) if self.split else None) for r in self.requests]
        return {"adapters": records, "altered_modules": altered_modules(_as_written(model, recipe))}

    def _merged(self) -> list[Adapter]:
        return [] if self.split else [request.adapter for request in self.requests]


def _as_written(model: Model, recipe: Recipe, widened: Collection[str] = ()) -> Model:
    """With the rows and columns in the order that the plan gives them."""
    if not any(tensor.regrouped for tensor in model.weights.values()):
        return model
    return regroup(model, choose_schemes(model, recipe, widened).kept)
