"""The operations for MNN 3.4, which has no RoPE operator and fuses nothing on packed tensors."""

import numpy as np

from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Attention, Norm
from jaxconv.targets.mnn.graph import Value
from jaxconv.targets.mnn.names import norm_name
from jaxconv.targets.mnn.ops import MnnOps


class LegacyOps(MnnOps):
    def norm(self, x: Value, module: str, norm: Norm) -> Value:
        hidden, main = self.model.architecture.hidden, self._external_norm(module, norm)
        name = norm_name(self._scoped(module))
        return self.graph.add("LayerNorm", main, x.unpacked(1, -1, hidden), name=name).packed(
            hidden
        )

    def rope(
        self, query: Value, key: Value, cos: Value, sin: Value, attention: Attention
    ) -> tuple[Value, Value]:
        assert attention.rope
        graph, size, channels = self.graph, attention.head_dim, attention.rope.channels
        signed_sin = sin * graph.constant(np.repeat([-1.0, 1.0], channels // 2))

        def joined(*pieces: Value) -> Value:
            return graph.add("Concat", {"axis": 3}, *pieces)

        def turn(x: Value, heads: int, module: str) -> Value:
            x = x.unpacked(1, -1, heads, size)
            if attention.head_norm:
                x = graph.add("LayerNorm", self._inline_norm(module, attention.head_norm), x)
            swapped = joined(x.slice(3, channels // 2, channels), x.slice(3, 0, channels // 2))
            if channels == size:
                return x * cos + swapped * signed_sin
            return joined(
                x.slice(3, 0, channels) * cos + swapped * signed_sin, x.slice(3, channels)
            )

        return (
            turn(query, attention.heads, parts.QUERY_NORM),
            turn(key, attention.kv_heads, parts.KEY_NORM),
        )

    def _plain_attention(
        self, query: Value, key: Value, value: Value, mask: Value, attention: Attention, name: str
    ) -> Value:
        value = value.unpacked(1, -1, attention.kv_heads, attention.head_dim)
        mixed = self.graph.add("Attention", {"kv_cache": True}, query, key, value, mask, name=name)
        return mixed.packed(attention.heads * attention.head_dim)
