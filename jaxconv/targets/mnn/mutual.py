"""Letting a picture's tokens see one another, though the runtime's mask is causal.

The language model is given embeddings and no ids, so the encoder marks its rows: it adds to their
first channel far more than any embedding holds.
"""

from jaxconv.targets.mnn.graph import Value
from jaxconv.targets.mnn.ops import Inputs

MARK = 64.0
_FAR = 2.0**22


def marked(rows: Value, amount: Value | float = MARK) -> Value:
    """`rows` is [tokens, 1, channels]."""
    return rows.graph.add("Concat", {"axis": 2}, rows.slice(2, 0, 1) + amount, rows.slice(2, 1))


def with_mutual_pictures(rows: Value, inputs: Inputs) -> tuple[Value, Inputs]:
    """The rows without their marks, and masks in which a picture's tokens see its later ones."""
    in_picture = _step(rows.slice(2, 0, 1) + -MARK / 2)
    own = inputs.positions[0].reshape(-1, 1)
    others = own.reshape(1, -1)
    passed = _step(own + others * -1) + in_picture.reshape(1, -1)
    next_text = (others + passed * _FAR).reduce("MINIMUM", 1)
    keys = inputs.mask.indices(3)
    kept = _step(keys + own * -1) * _step(next_text + keys * -1) * -1 + 1
    opened = Inputs(inputs.positions, inputs.mask * kept, inputs.window_mask * kept)
    return marked(rows, in_picture * -MARK), opened


def _step(x: Value) -> Value:
    return x.relu().unary("SIGN")
