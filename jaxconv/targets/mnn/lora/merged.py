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


def merge_into_folder(modules: Modules, host: FolderHost, adapters: Sequence[Adapter]) -> Modules:
    weights, biases = dict(modules.weights), dict(modules.biases)
    for adapter in adapters:
        embeddings = (update.a for update in adapter.updates.values() if update.embedding)
        for tensor in (*adapter.trained.values(), *embeddings):
            raise adapter.error(tensor, _NEEDS_SOURCE)
        for branch in match_branches(adapter, host)[0]:
            site, update, module = branch.site, branch.update, module_name(branch.site.operator)
            assert update
            magnitude = update.magnitude and site.take(update.magnitude)
            own = replace(update, b=site.take(update.b), magnitude=magnitude)
            weights[module] = updated_weight(weights[module], own)
            if update.bias:
                if module not in biases:
                    raise adapter.error(update.bias, "has no bias in the base to merge into")
                biases[module] = updated_bias(biases[module], site.take(update.bias), update)
    return replace(modules, weights=weights, biases=biases)
