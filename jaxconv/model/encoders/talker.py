"""Qwen2.5-Omni's second language model, which reads the first one's states and writes codes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxconv.families.architecture import EMBEDDING
from jaxconv.families.family import Names
from jaxconv.families.media import talker_config
from jaxconv.families.registry import identify
from jaxconv.model.binding import Claims, bind_decoder
from jaxconv.model.model import Model, Origin
from jaxconv.model.tensor import Tensor

PROJECTION = "thinker_to_talker_proj"
_NAMES = Names(
    "talker.model.embed_tokens", "talker.model.layers", "talker.model.norm", "talker.codec_head"
)


@dataclass(frozen=True)
class Talker:
    model: Model
    """It has `PROJECTION` in place of an embedding."""
    embedding: Tensor
    """As wide as the first model, whose states are added to its rows."""
    position_sections: tuple[int, ...]


def bind_talker(claims: Claims, config: Mapping[str, Any], thinker: Model) -> Talker:
    values, sections = talker_config(config)
    family, architecture = identify(values)
    width, hidden = thinker.architecture.hidden, architecture.hidden
    model = bind_decoder(claims, replace(family, names=_NAMES), architecture, width)
    weights, source = dict(model.weights), f"talker.{PROJECTION}"
    weights[PROJECTION] = claims.use(f"{source}.weight", (hidden, width))
    biases = {**model.biases, PROJECTION: claims.use(f"{source}.bias", (hidden,))}
    embedding, origins = weights.pop(EMBEDDING), {**model.origins, PROJECTION: Origin(source)}
    return Talker(
        replace(model, weights=weights, biases=biases, origins=origins), embedding, sections
    )
