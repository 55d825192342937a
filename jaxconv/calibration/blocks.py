"""The parts of a model that are calibrated at a time, and the order of the matrices in each."""

from dataclasses import dataclass

import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Attention, Experts, Layer, Mlp, Norm
from jaxconv.model import forward
from jaxconv.model.ops import Ops


@dataclass(frozen=True)
class Stage:
    """Matrices that read one input."""

    modules: tuple[str, ...]
    producer: str | None = None
    """The module whose rows are that input's channels, if nothing else sees their scale."""
    is_output: bool = False
    """Whether its one matrix ends a branch of the block."""
    attention: Attention | None = None
    """Set if several heads read the same rows of the producer."""

    @property
    def name(self) -> str:
        return self.modules[0]

    def producer_rows(self, columns: int) -> NDArray[np.intp]:
        """For each column, the producer's row."""
        if self.attention is None:
            return np.arange(columns)
        head, channel = np.divmod(np.arange(columns), self.attention.head_dim)
        shared = head // (self.attention.heads // self.attention.kv_heads)
        return np.asarray(shared * self.attention.head_dim + channel, np.intp)


@dataclass(frozen=True)
class Block:
    """A layer, one expert, or the final norm with the head."""

    body: Layer | Mlp | Norm

    def run(self, ops: Ops[Array], x: Array) -> Array:
        if isinstance(self.body, Layer):
            return forward.decoder_layer(ops, self.body, x)
        if isinstance(self.body, Mlp):
            return forward.feed_forward(ops, self.body, x)
        return ops.linear(ops.norm(x, parts.FINAL_NORM, self.body), parts.HEAD)

    @property
    def adds_to_input(self) -> bool:
        """Whether the result is simply the input plus the output of each branch."""
        layer = self.body
        return isinstance(layer, Layer) and not layer.output_norms and not layer.normed_residual

    @property
    def is_normed(self) -> bool:
        """Whether its result, and each branch's, is next read by a norm. An expert's is not."""
        return isinstance(self.body, Layer)

    def stages(self) -> list[Stage]:
        """In the order that they run."""
        layer = self.body
        if isinstance(layer, Norm):
            return [Stage((parts.HEAD,), parts.FINAL_NORM)]
        if isinstance(layer, Mlp):
            return _mlp_stages(layer, None)
        free = layer.normed_residual is None
        attention = (parts.QUERY, parts.KEY, parts.VALUE)
        output = Stage((parts.OUTPUT,), parts.VALUE, True, layer.attention)
        norm = parts.ATTENTION_NORM if free else None
        if isinstance(layer.mlp, Experts):
            return [Stage(attention, norm), output, Stage((parts.ROUTER,))]
        first, last = _mlp_stages(layer.mlp, parts.MLP_NORM if free else None)
        if layer.mlp_input == "attention's input":
            return [Stage(attention + first.modules, norm), output, last]
        return [Stage(attention, norm), output, first, last]


def _mlp_stages(mlp: Mlp, norm: str | None) -> list[Stage]:
    if mlp.gated:
        return [Stage((parts.GATE, parts.UP), norm), Stage((parts.DOWN,), parts.UP, True)]
    return [Stage((parts.UP,), norm), Stage((parts.DOWN,), None, True)]
