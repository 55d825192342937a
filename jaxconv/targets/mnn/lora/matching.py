"""Giving each of an adapter's tensors its operators, or saying why a graph cannot hold it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from jaxconv.errors import JaxconvError
from jaxconv.model.tensor import Tensor
from jaxconv.sources.lora import Adapter
from jaxconv.targets.mnn.lora.branch import Branch, Site

MERGE_INSTEAD = "merge the adapter instead, by leaving out --lora-split"


@dataclass(frozen=True)
class Linear:
    """A source module, which a fused projection spreads over several operators."""

    shape: tuple[int, ...]
    sites: Sequence[Site]


class Host(Protocol):
    """A graph that adapters are added to."""

    def linear(self, adapter: Adapter, module: str, tensor: Tensor) -> Linear:
        """The module that the adapter's `tensor` is for. Raises if the graph has none."""

    def check_copy(self, adapter: Adapter, name: str, copy: Tensor) -> bool:
        """Raises if a frozen copy is not the base's tensor. False if its values are unchecked."""


def match_branches(adapter: Adapter, host: Host) -> tuple[list[Branch], list[str]]:
    """The branches, and notes for the user."""
    branches: dict[str, Branch] = {}
    for name, tensor in adapter.trained.items():
        if not name.endswith(".bias"):
            problem = (
                f"replaces a weight, which a split graph shares with its base; {MERGE_INSTEAD}"
            )
            raise adapter.error(tensor, problem)
        linear = host.linear(adapter, name.removesuffix(".bias"), tensor)
        if tensor.shape != linear.shape[:1]:
            raise adapter.error(tensor, f"does not fit a module with {linear.shape[0]} outputs")
        branches |= {site.operator: Branch(site, trained_bias=tensor) for site in linear.sites}

    for module, update in adapter.updates.items():
        if update.embedding:
            problem = f"is for the embedding, which MNN reads outside the graph; {MERGE_INSTEAD}"
            raise adapter.error(update.a, problem)
        linear = host.linear(adapter, module, update.a)
        adapter.check_shape(update, linear.shape)
        for site in linear.sites:
            branch = branches.get(site.operator, Branch(site))
            branches[site.operator] = replace(branch, update=update)

    notes = [
        f"{adapter.folder} holds a copy of {name}, which is taken to equal the base's"
        for name, copy in adapter.frozen.items()
        if not host.check_copy(adapter, name, copy)
    ]
    return list(branches.values()), notes


def resized(adapter: Adapter, copy: Tensor, shape: tuple[int, ...]) -> JaxconvError:
    problem = f"has shape {list(copy.shape)}, and the shared base has {list(shape)}"
    return adapter.error(copy, f"{problem}; {MERGE_INSTEAD}")
