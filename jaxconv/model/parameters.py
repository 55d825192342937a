"""A model's tensors as the arrays that `JaxOps` computes with."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families import architecture as parts
from jaxconv.families.architecture import Experts
from jaxconv.model import forward
from jaxconv.model.jax_ops import EXPERTS, Parameters, Step
from jaxconv.model.loading import load, load_stacked
from jaxconv.model.model import Model
from jaxconv.model.positions import positions_at


def module_parameters(
    model: Model, name: str, start: int = 0, stop: int | None = None, *, dtype: str = "float32"
) -> dict[str, Array]:
    """`dtype` is for matrices."""
    tensor = model.weights[name]
    parameters = {"weight": load(tensor, start, stop, dtype if tensor.shape[1:] else "float32")}
    if name in model.biases:
        parameters["bias"] = load(model.biases[name], start, stop)
    if (order := model.input_order(name)) is not None:
        parameters["order"] = jnp.asarray(order)
    return parameters


def shared_parameters(model: Model, index: int, dtype: str = "float32") -> Parameters:
    """A layer's modules, but for its experts."""
    architecture, scope = model.architecture, parts.layer_scope(index)
    names = (module.name for module in architecture.layers[index].modules(architecture.hidden))
    return {n: module_parameters(model, scope + n, dtype=dtype) for n in names if EXPERTS not in n}


def layer_parameters(model: Model, index: int, dtype: str = "float32") -> Parameters:
    parameters = shared_parameters(model, index, dtype)
    scope, mlp = parts.layer_scope(index), model.architecture.layers[index].mlp

    def of_all(module: parts.Module, count: int) -> dict[str, Array]:
        names = [scope + parts.expert_module(expert, module.name) for expert in range(count)]
        own = {"weight": load_stacked([model.weights[name] for name in names], dtype)}
        if any(name in model.biases for name in names):  # an adapter may give one to only some
            own["bias"] = jnp.asarray(np.stack([model.bias_or_zeros(name) for name in names]))
        if model.gathered.intersection(names):
            orders, same = map(model.input_order, names), np.arange(module.shape[1])
            own["order"] = jnp.asarray(np.stack([same if o is None else o for o in orders]))
        return own

    if isinstance(mlp, Experts):
        modules = mlp.mlp.modules(model.architecture.hidden)
        parameters[EXPERTS] = {module.name: of_all(module, mlp.count) for module in modules}
    return parameters


def head_parameters(model: Model, start: int, stop: int, dtype: str = "float32") -> Parameters:
    """The final norm, with some rows of the head."""
    return {
        parts.FINAL_NORM: module_parameters(model, parts.FINAL_NORM),
        parts.HEAD: module_parameters(model, parts.HEAD, start, stop, dtype=dtype),
    }


def embedded(model: Model, ids: NDArray[np.integer]) -> Array:
    """The first layer's input for [batch, tokens]."""
    architecture = model.architecture
    if ids.min() < 0 or ids.max() >= architecture.vocabulary:
        raise JaxconvError(f"token ids must be from 0 to {architecture.vocabulary - 1}")
    rows = load(model.weights[parts.EMBEDDING].take(ids.ravel().astype(np.intp)))
    return forward.embed(architecture, rows.reshape(*ids.shape, -1))


def step_at(model: Model, indices: NDArray[np.integer], prompt: int) -> Step:
    """For the tokens at `indices` of sequences that began with `prompt` tokens."""
    prefix = model.architecture.prefix
    positions = positions_at(indices, prompt, prefix=prefix)
    return Step(jnp.asarray(indices), jnp.asarray(positions), jnp.asarray((prompt - 1) * prefix))
