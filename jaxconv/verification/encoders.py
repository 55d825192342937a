"""Whether an output's encoders hold the source's weights, and the runtime computes with them."""

import numpy as np

from jaxconv.errors import JaxconvError
from jaxconv.model.encoders.binding import BoundParts
from jaxconv.model.encoders.in_jax import run_encoder
from jaxconv.model.encoders.parts import Encoder
from jaxconv.model.model import Model
from jaxconv.recipe import Recipe
from jaxconv.reports import Check
from jaxconv.targets.mnn.encoders import media_config
from jaxconv.targets.mnn.output import MnnOutput
from jaxconv.verification.weights import with_stored_weights

_TOLERANCE = 2e-3


def check_encoders(output: MnnOutput, bound: BoundParts, model: Model) -> Check:
    output.expect_settings(media_config(bound.parts, model))
    if bound.talker:
        with_stored_weights(bound.talker.model, output.encoder_contents("talker"), Recipe())
    errors: dict[str, float] = {}
    for source in bound.encoders:
        name, inputs = source.encoder.name, _random_inputs(source.encoder)
        stored = with_stored_weights(source, output.encoder_contents(name), Recipe())
        theirs = output.run_encoder(name, inputs, source.encoder.outputs)
        for actual, expected in zip(theirs, run_encoder(stored, [*inputs.values()]), strict=True):
            if actual.shape != expected.shape or not np.isfinite(actual).all():
                raise JaxconvError(f"{name}.mnn gives no finite result of the right shape")
            error = np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-9)
            errors[name] = max(errors.get(name, 0.0), float(error))
    detail = ", ".join(f"{name}.mnn by {error:.1e}" for name, error in errors.items())
    return Check(max(errors.values()) <= _TOLERANCE, detail)


def _random_inputs(encoder: Encoder) -> dict[str, np.ndarray]:
    random, inputs = np.random.default_rng(0), {}
    for each in encoder.inputs:
        shape = [encoder.trial_length if length < 0 else length for length in each.shape]
        if each.integer_limit:
            inputs[each.name] = random.integers(each.integer_limit, size=shape, dtype=np.int32)
        else:
            inputs[each.name] = random.uniform(-1, 1, shape).astype(np.float32)
    return inputs
