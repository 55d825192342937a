"""Merging adapters into the weights of an MNN folder."""

from collections.abc import Sequence
from dataclasses import replace

from jaxconv.model.model import Modules
from jaxconv.sources.lora import Adapter
from jaxconv.sources.lora.updated import updated_bias, updated_weight
from jaxconv.targets.mnn.lora.existing import FolderHost
from jaxconv.targets.mnn.lora.matching import match_branches
from jaxconv.targets.mnn.names import module_name

_NEEDS_SOURCE = "can be merged only into the model's source, not into an MNN folder"


def merge_into_folder(
    modules: Modules, host: FolderHost, adapters: Sequence[Adapter]
) -> tuple[Modules, list[str]]:
    """Also gives notes for the user."""
    weights, biases, notes = dict(modules.weights), dict(modules.biases), []
    for adapter in adapters:
        embeddings = (update.a for update in adapter.updates.values() if update.embedding)
        for tensor in (*adapter.trained.values(), *embeddings):
            raise adapter.error(tensor, _NEEDS_SOURCE)
        branches, own_notes = match_branches(adapter, host)
        notes += own_notes
        for branch in branches:
            site, update, module = branch.site, branch.update, module_name(branch.site.operator)
            assert update
            weights[module] = updated_weight(weights[module], site.narrow(update))
            if update.bias:
                if module not in biases:
                    raise adapter.error(update.bias, "has no bias in the base to merge into")
                biases[module] = updated_bias(biases[module], site.take(update.bias), update)
    return replace(modules, weights=weights, biases=biases), notes
