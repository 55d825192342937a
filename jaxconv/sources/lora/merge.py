"""Merging adapters into a checkpoint. Nothing is computed until its tensors are read."""

from collections.abc import Sequence
from dataclasses import replace

from jaxconv.families.registry import with_vocabulary
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.tensor import Tensor
from jaxconv.sources.lora.adapter import FLOATS, Adapter, Update
from jaxconv.sources.lora.base import Base, bias_name
from jaxconv.sources.lora.updated import updated_bias, updated_weight


def merge(checkpoint: Checkpoint, adapters: Sequence[Adapter]) -> Checkpoint:
    """The model that PEFT runs with the adapters loaded.

    So an adapter on one of a tied embedding and head leaves the other alone, and unties them.
    """
    if not adapters:
        return checkpoint
    merger = _Merger(checkpoint)
    # First, or a later adapter's copy of the base would undo an earlier adapter.
    for adapter in adapters:
        merger.restore_base(adapter)
    for adapter in adapters:
        merger.apply(adapter)
    return replace(checkpoint, config=merger.config(), tensors=merger.tensors)


class _Merger:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._base = Base(checkpoint)
        self.tensors = dict(self._base.tensors)
        self._changed: set[str] = set()

    def config(self) -> dict[str, object]:
        config = dict(self._base.checkpoint.config)
        before, after = (t.get(self._base.embedding) for t in (self._base.tensors, self.tensors))
        if before and after and before.rows != after.rows:
            return with_vocabulary(config, after.rows)
        return config

    def restore_base(self, adapter: Adapter) -> None:
        names = {
            self._base.find(adapter, name, copy): copy for name, copy in adapter.frozen.items()
        }
        for name, copy in names.items():
            self._replace(adapter, name, copy)
            if (twin := self._base.twin(name)) and twin not in names:
                self.tensors[twin] = copy

    def apply(self, adapter: Adapter) -> None:
        base, changed = self._base, set()
        for key, tensor in adapter.trained.items():
            name = base.find(adapter, key, tensor)
            if name in self._changed:
                raise adapter.error(tensor, "would undo an earlier adapter; give this one first")
            self._replace(adapter, name, tensor)
            changed.add(name)
        for module, update in adapter.updates.items():
            name = base.find(adapter, f"{module}.weight", update.a)
            self._update(adapter, name, update)
            changed.add(name)
        if adapter.tied and base.tied and base.embedding in changed and base.head not in changed:
            self.tensors[base.head] = self.tensors[base.embedding]
        self._changed |= changed

    def _replace(self, adapter: Adapter, name: str, tensor: Tensor) -> None:
        shape = self.tensors[name].shape
        # Added tokens resize the vocabulary, which is these tensors' first axis.
        fixed = 1 if self._base.spans_vocabulary(name) else 0
        if len(tensor.shape) != len(shape) or tensor.shape[fixed:] != shape[fixed:]:
            raise adapter.error(
                tensor, f"has shape {list(tensor.shape)}; the base's is {list(shape)}"
            )
        self.tensors[name] = tensor

    def _update(self, adapter: Adapter, name: str, update: Update) -> None:
        weight = self.tensors[name]
        adapter.check_shape(update, weight.shape)
        if weight.dtype not in (None, *FLOATS):
            raise adapter.error(update.a, f"is for tensor {name}, which is {weight.dtype}")
        self.tensors[name] = updated_weight(weight, update)
        if update.bias:
            bias = bias_name(name)
            if bias not in self.tensors or self.tensors[bias].shape != update.bias.shape:
                problem = "has no bias in the base to merge into; use --lora-split"
                raise adapter.error(update.bias, problem)
            self.tensors[bias] = updated_bias(self.tensors[bias], update.bias, update)
            self._changed.add(bias)
