"""A checkpoint's tensors as PEFT sees them: a tied model has both an embedding and a head."""

from jaxconv.families.architecture import HEAD
from jaxconv.families.registry import identify
from jaxconv.model.binding import plain_tensors
from jaxconv.model.checkpoint import Checkpoint
from jaxconv.model.tensor import Tensor
from jaxconv.sources.lora.adapter import Adapter


class Base:
    def __init__(self, checkpoint: Checkpoint) -> None:
        family, architecture = identify(checkpoint.config)
        names = family.names
        self.checkpoint = checkpoint
        self.tied = architecture.tied
        self.tensors = plain_tensors(checkpoint, family)
        self._spell = family.spell
        self._root = names.layers.partition(".")[0] + "."
        self._heads = (f"{names.head}.weight", f"{HEAD}.weight")
        embedding = f"{names.embedding}.weight"
        self.embedding = self._stored(embedding) or embedding
        self.head = next(filter(None, map(self._stored, self._heads)), self._heads[0])
        for name in (self.embedding, self.head):
            if (twin := self.twin(name)) and name in self.tensors:
                self.tensors.setdefault(twin, self.tensors[name])

    def twin(self, name: str) -> str | None:
        """The other name of a tied tensor."""
        twins = {self.embedding: self.head, self.head: self.embedding}
        return twins.get(name) if self.tied else None

    def spans_vocabulary(self, name: str) -> bool:
        return name in (self.embedding, self.head, bias_name(self.head))

    def find(self, adapter: Adapter, name: str, tensor: Tensor) -> str:
        """The base's spelling of `name`, which the adapter's `tensor` is for."""
        name = self._spell(name)
        if found := self._stored(self.head if name in self._heads else name):
            return found
        raise adapter.error(tensor, "is for a module that the base model lacks")

    def _stored(self, name: str) -> str | None:
        """Either the base or the adapter may come from the model without its head."""
        spellings = (name, self._root + name, name.removeprefix(self._root))
        return next((spelling for spelling in spellings if spelling in self.tensors), None)


def bias_name(weight: str) -> str:
    return weight.removesuffix("weight") + "bias"
