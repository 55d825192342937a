"""A Llama as MNN's own converter makes it from ONNX: unfused, and with no layer numbers.

It has no cache, and takes one prompt of a fixed length.
"""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from tests.support.mnn import mnnconvert


class _Builder:
    def __init__(self):
        self.nodes, self.constants, self.names = [], [], set()

    def __call__(self, kind, *inputs, name=None, **attributes):
        name = name or f"/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, map(self._input, inputs), [name], **attributes))
        return name

    def _input(self, value):
        if isinstance(value, str):
            return value
        array = value.detach().numpy() if torch.is_tensor(value) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def linear(self, x, module, path):
        # Like PyTorch's exporter, which only counts up when a name comes again.
        while (name := f"{path}/FakeLinear_output_0") in self.names:
            path += "_1"
        self.names.add(name)
        return self("MatMul", x, module.weight.T, name=name)

    def norm(self, x, module):
        mean = self("ReduceMean", self("Mul", x, x), axes=[-1])
        root = self("Sqrt", self("Add", mean, module.variance_epsilon))
        return self("Mul", self("Div", x, root), module.weight)


def _attention(op, module, x, cos, sin, config):
    length, size = cos.shape[-2:]

    def heads(letter):
        y = op.linear(x, getattr(module, f"{letter}_proj"), f"/self_attn/{letter}_proj")
        groups = [length, config.num_key_value_heads, -1, size]
        return op("Transpose", op("Reshape", y, groups), perm=[1, 2, 0, 3])

    def rope(y):
        low, high = (op("Slice", y, [n], [n + size // 2], [3]) for n in (0, size // 2))
        turned = op("Concat", op("Neg", high), low, axis=3)
        return op("Add", op("Mul", y, cos), op("Mul", turned, sin))

    # Out of the usual order, which must not be what tells key from value, or gate from up.
    value, key, query = heads("v"), rope(heads("k")), rope(heads("q"))
    scores = op("Mul", op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2])), size**-0.5)
    mask = np.triu(np.full((length, length), -1e9), 1)
    mixed = op("MatMul", op("Softmax", op("Add", scores, mask), axis=3), value)
    mixed = op("Reshape", op("Transpose", mixed, perm=[2, 0, 1, 3]), [1, length, -1])
    return op.linear(mixed, module.o_proj, "/self_attn/o_proj")


def _mlp(op, module, x):
    up = op.linear(x, module.up_proj, "/mlp/up_proj")
    gate = op.linear(x, module.gate_proj, "/mlp/gate_proj")
    product = op("Mul", up, op("Mul", gate, op("Sigmoid", gate)))
    return op.linear(product, module.down_proj, "/mlp/down_proj")


def write_onnx_made_graph(model, folder, length):
    """Replace the folder's graph and weight file."""
    op, config = _Builder(), model.config
    inputs = {
        "input_ids": (TensorProto.FLOAT, ["tokens", 1, config.hidden_size]),
        "attention_mask": (TensorProto.FLOAT, [1, 1, "tokens", "past"]),
        "position_ids": (TensorProto.INT32, [1, "tokens"]),
        "logits_index": (TensorProto.INT32, [1]),
    }
    x = op("Reshape", "input_ids", [1, length, config.hidden_size])
    for needless in list(inputs)[1:]:  # the runtime insists on them
        largest = op("ReduceMax", op("Cast", needless, to=TensorProto.FLOAT), keepdims=0)
        x = op("Add", x, op("Mul", largest, 1e-30))
    cos, sin = model.model.rotary_emb(torch.zeros(1), torch.arange(length)[None])
    for layer in model.model.layers:
        normed = op.norm(x, layer.input_layernorm)
        x = op("Add", x, _attention(op, layer.self_attn, normed, cos, sin, config))
        x = op("Add", x, _mlp(op, layer.mlp, op.norm(x, layer.post_attention_layernorm)))
    logits = op.linear(op.norm(x, model.model.norm), model.lm_head, "/lm/lm_head")
    op("Reshape", logits, [1, length, -1], name="logits")

    graph = helper.make_graph(
        op.nodes,
        "llm",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)],
        op.constants,
    )
    source = folder.with_name("llm.onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)]), source)
    for name in ("llm.mnn", "llm.mnn.weight", "llm.mnn.json", "jaxconv.json"):
        (folder / name).unlink()
    options = ["-f", "ONNX", "--modelFile", source, "--MNNModel", folder / "llm.mnn"]
    mnnconvert(folder.parent, *options, "--saveExternalData")
