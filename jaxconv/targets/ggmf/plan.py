"""Planning a ggmf file. Tensors keep the names and the row order of a GPT-NeoX checkpoint."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from jaxconv.engine.floats import FloatEncoder
from jaxconv.engine.plan import Job, Piece, Plan
from jaxconv.errors import JaxconvError
from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Architecture, Mlp
from jaxconv.families.gpt_neox import GPT_NEOX
from jaxconv.model.model import Model
from jaxconv.model.tensor import ArrayPlane, Tensor
from jaxconv.recipe import Recipe
from jaxconv.reports import TensorInfo
from jaxconv.scheme import Scheme
from jaxconv.sources.opened import CheckpointSource
from jaxconv.sources.tokenizer import Tokenizer
from jaxconv.sources.tokenizer.byte_alphabet import unspell
from jaxconv.targets.codes import Schemes, describe
from jaxconv.targets.features import exact_length
from jaxconv.targets.ggmf.format import TYPES, Sizes, file_header, tensor_header
from jaxconv.targets.settings import overflow
from jaxconv.targets.target import Manifest, Target

_FILE, _LOADER = "model.bin", "redpajama.cpp"


def _choose_schemes(model: Model, recipe: Recipe, widened: Collection[str]) -> Schemes:
    if model.family is not GPT_NEOX:
        raise JaxconvError(
            "ggmf holds only GPT-NeoX models, such as Pythia and RedPajama; use gguf"
        )
    if recipe.bits not in (None, 16, 32):
        raise JaxconvError(f"ggmf is written with 16 or 32 bits, not {recipe.bits}")
    if obstacle := next(_obstacles(model.architecture), None):
        raise JaxconvError(
            f"ggmf cannot hold this model: its loader always has {obstacle}; use gguf"
        )
    scheme = Scheme(recipe.bits or 16)
    for module in widened:
        raise overflow(model.weights[module], scheme, "use --bits 32")
    matrices = {module: scheme for module, tensor in model.weights.items() if tensor.shape[1:]}
    return Schemes(matrices, [], describe(model, matrices, ()), "rtn")


def _obstacles(architecture: Architecture) -> Iterator[str]:
    layer = architecture.layers[0]
    attention, mlp, rope = layer.attention, layer.mlp, layer.attention.rope
    assert isinstance(mlp, Mlp) and rope
    fixed = {
        "a RoPE base of 10000, unscaled": rope.base == 1e4 and not rope.scaling,
        "a LayerNorm epsilon of 1e-5": layer.norm.epsilon == 1e-5,
        "GELU": mlp.activation in ("gelu", "gelu_tanh"),
        "an MLP four times as wide as the model": mlp.width == 4 * architecture.hidden,
        "heads that add up to the model's width": attention.heads * attention.head_dim
        == architecture.hidden,
    }
    return (what for what, holds in fixed.items() if not holds)


def _plan(source: CheckpointSource, schemes: Schemes, recipe: Recipe, manifest: Manifest) -> Plan:
    architecture, dtype = source.model.architecture, schemes.matrices[parts.HEAD].float_type
    layer, depth = architecture.layers[0], len(architecture.layers)
    assert layer.attention.rope
    context, notes = exact_length(architecture, _LOADER)
    sizes = Sizes(
        architecture.vocabulary,
        context,
        architecture.hidden,
        layer.attention.heads,
        depth,
        layer.attention.rope.channels,
        layer.mlp_input == "layer's input",
        TYPES.index(dtype),
    )
    header = file_header(sizes, _token_bytes(source.tokenizer, architecture.vocabulary))
    end, pieces, jobs, infos = len(header), [Piece(_FILE, 0, lambda: header)], [], []
    for name, module, tensor in _tensors(source):
        encoder = FloatEncoder(dtype if tensor.shape[1:] else "float32")
        before = tensor_header(name, tensor.shape, encoder.dtype)
        start, (size,) = end + len(before), encoder.sizes(tensor.size)
        pieces.append(Piece(_FILE, end, partial(bytes, before)))
        jobs.append(Job(module, tensor, encoder, ((_FILE, start),)))
        infos.append(TensorInfo(name, tensor.shape, encoder.dtype, size, _FILE, start))
        end = start + size
    if depth not in (16, 36, 44) and (depth != 32 or architecture.hidden not in (2560, 4096)):
        notes.append(
            f"{_LOADER} rejects this model's {depth} layers: it takes 16, 36 or 44, "
            "or 32 at a width of 2560 or 4096"
        )
    if list(source.tokenizer.stop_ids) != [0]:
        notes.append(f"{_LOADER} stops at token 0 alone, whichever tokens the model names")
    return Plan({_FILE: end}, jobs, pieces, {}, _FILE, infos, [*schemes.notes, *notes])


def _tensors(source: CheckpointSource) -> Iterator[tuple[str, str, Tensor]]:
    """Each with its name and one of its modules. The loader wants every bias, and a head."""
    model, stored, names = source.model, source.checkpoint.tensors, source.model.family.names
    outer = {parts.EMBEDDING: names.embedding, parts.FINAL_NORM: names.norm, parts.HEAD: names.head}
    seen = set()
    for module, origin in model.origins.items():
        index, _, inner = module.removeprefix("layers.").partition(".")
        name = outer.get(module) or f"{names.layers}.{index}.{names.in_layer(inner)}"
        if name not in seen:
            seen.add(name)
            weight = stored[f"{origin.source}.weight"]
            yield f"{name}.weight", module, weight
            if module in model.biases:
                yield f"{name}.bias", module, stored[f"{origin.source}.bias"]
            elif module not in outer:
                zeros = ArrayPlane(np.zeros((weight.rows, 1), np.float32))
                yield f"{name}.bias", module, Tensor(name, (weight.rows,), (zeros,))


def _token_bytes(tokenizer: Tokenizer, rows: int) -> list[bytes]:
    """A token may hold part of a character, so none passes through text."""
    if not tokenizer.byte_level:
        raise JaxconvError("ggmf holds only a byte-level tokenizer, such as GPT-NeoX's own")
    tokens = [*map(unspell, tokenizer.tokens), *[b""] * (rows - tokenizer.size)]
    for token in tokenizer.added:
        tokens[token.id] = token.text.encode()
    return tokens


TARGET = Target("ggmf", ("bits",), _choose_schemes, _plan, is_file=True)
