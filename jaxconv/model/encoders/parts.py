"""What a family declares of its encoders, and what it is given to decide that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.families.config import Config
from jaxconv.model.encoders.ops import Array
from jaxconv.model.model import Model

Colour = Sequence[float]


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    """-1 stands for any length."""
    integer_limit: int | None = None
    """It holds integers if this is set. A check draws them from under it."""
    is_picture: bool = False
    """Whether it is a whole picture, which a runtime may lay out in its own way."""


@dataclass(frozen=True)
class Encoder:
    name: str
    inputs: Sequence[Input]
    forward: Callable[..., Sequence[Array]]
    """From the operations and the inputs to the outputs."""
    trial_length: int
    """A length for each -1 that a check can use."""
    outputs: Sequence[str] = ("image_embeds",)


@dataclass(frozen=True)
class Tokens:
    """One `filler` stands for each of an encoder's rows. -1 is for no `start` and `end`."""

    filler: int
    start: int = -1
    end: int = -1


@dataclass(frozen=True)
class Pictures:
    """How a picture is prepared and put into a prompt."""

    size: int
    mean: Colour
    deviation: Colour
    tokens: Tokens
    fit: Literal["stretch", "pad", "keep"] = "stretch"
    """How it comes to that size. One that keeps its shape gets the area of such a square."""
    prompt: str = "{}"
    """The text that the maker's code puts around it."""
    overview: int | None = None
    """If it can be cut into tiles, the token before the small copy that follows them."""
    largest: int | None = None
    mutual: bool = False
    """Whether its tokens see one another in the language model."""


@dataclass(frozen=True)
class Parts:
    encoders: Sequence[Encoder]
    pictures: Pictures
    sounds: Tokens | None = None
    spare: str = "(?!)"
    """Matches the names of tensors that the maker's code holds and does not use."""
    talker: Mapping[str, Any] | None = None
    """The config of a second language model, which turns a reply into codes for speech."""


@dataclass(frozen=True)
class Context:
    values: Mapping[str, Any]
    processing: Mapping[str, Any]
    """The settings of the maker's image processor."""
    model: Model
    find: Callable[[str], int | None]
    """The id of a token."""
    embed: Callable[[str], NDArray[np.float32]]
    """The embedding's rows for a text."""

    @property
    def hidden(self) -> int:
        return self.model.architecture.hidden

    def config(self, *path: str, **defaults: Any) -> Config:
        values, scope = self.values, ""
        for key in path:
            values, scope = Config(values, scope=scope).table(key), f"{scope}{key}."
        return Config(values, defaults, scope)

    def token(self, text: str) -> int:
        if (found := self.find(text)) is None:
            raise JaxconvError(f"the tokenizer lacks {text}, which a prompt with an image needs")
        return found

    def colours(self, mean: Colour, deviation: Colour) -> tuple[Colour, Colour]:
        """The arguments are the family's usual ones. In the result, white is one."""
        usual: dict[str, Any] = {"image_mean": list(mean), "image_std": list(deviation)}
        usual |= dict.fromkeys(("do_normalize", "do_rescale"), True)
        given = Config(self.processing, usual, file="preprocessor_config.json")
        mean, deviation = (0, 0, 0), (1, 1, 1)
        if given.flag("do_normalize"):
            mean = given.numbers("image_mean", 3, zero=True)
            deviation = given.numbers("image_std", 3)
        white = 255 * (given.number("rescale_factor", 1 / 255) if given.flag("do_rescale") else 1)
        return [level / white for level in mean], [level / white for level in deviation]


def require(config: Config, **values: Any) -> None:
    """For what a runtime has fixed in its code, or we have not implemented."""
    for key, value in values.items():
        if config.get(key) not in (None, value):
            raise config.error(key, f"can only be {value!r}")
