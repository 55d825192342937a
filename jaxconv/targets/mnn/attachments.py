"""Pictures and sounds in a prompt, which the runtime reads from the files that its tags name."""

import math
import re
import shutil
import tempfile
import wave
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxconv.errors import JaxconvError
from jaxconv.targets.mnn.names import PICTURE_KEY

_PLACEHOLDER = re.compile(r"<img>(\d+)</img>|<audio>(\d+)</audio>")
_PATCH_GRID = 28


class Attachments:
    """Copies of a conversation's files, in the forms that the runtime reads well."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._tags: list[str] = []

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    @property
    def has_encoders(self) -> bool:
        return bool(self._settings.get("is_visual") or self._settings.get("is_audio"))

    def placeholders(self, images: Sequence[Path], sounds: Sequence[Path]) -> str:
        """To go before a message's text. A template may trim that, and so they are short."""
        text = ""
        for tag, key, files in (("img", "is_visual", images), ("audio", "is_audio", sounds)):
            for file in files:
                if not self._settings.get(key):
                    raise JaxconvError(f"this model has no encoder for {file}")
                text += f"<{tag}>{len(self._tags)}</{tag}>"
                copy = Path(self._folder.name) / str(len(self._tags))
                self._tags.append((self._picture if tag == "img" else _sound)(file, copy))
        return text

    def as_text(self, text: str) -> str:
        """The runtime would open any file or address that a tag in it names."""
        return re.sub(r"</(img|audio)>", "</\u200b\\1>", text) if self.has_encoders else text

    def expand(self, prompt: str) -> str:
        def tag(match: re.Match[str]) -> str:
            return self._tags[int(match[1] or match[2])]

        return _PLACEHOLDER.sub(tag, prompt) if self._tags else prompt

    def _picture(self, file: Path, copy: Path) -> str:
        """The runtime ignores a photo's orientation and transparency, and shrinks it coarsely."""
        from PIL import Image, ImageOps, UnidentifiedImageError

        try:
            with Image.open(file) as opened:
                picture = ImageOps.exif_transpose(opened).convert("RGBA")
        except (UnidentifiedImageError, Image.DecompressionBombError) as error:
            raise JaxconvError(f"{file} cannot be read as a picture: {error}") from None
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        own, side = self._settings.get(PICTURE_KEY, {}), self._settings.get("image_size", 448)
        width = height = side
        if own.get("fit") == "pad":
            fill = tuple(map(int, self._settings["image_mean"]))
            picture = ImageOps.pad(picture, (side, side), color=fill)
        elif own.get("fit") == "keep":
            steps = side / math.sqrt(picture.width * picture.height) / _PATCH_GRID
            width, height = (max(round(n * steps), 1) * _PATCH_GRID for n in picture.size)
        picture.convert("RGB").resize((width, height)).save(copy, "BMP")
        tag = f"<img><hw>{height},{width}</hw>{copy}</img>"
        prompt = str(own.get("prompt", "{}"))
        return prompt.replace("{number}", str(len(self._tags) + 1)).replace("{}", tag)


def _sound(file: Path, copy: Path) -> str:
    try:
        with wave.open(str(file)) as opened:
            seconds = opened.getnframes() / opened.getframerate()
    except (wave.Error, EOFError, ZeroDivisionError):
        raise JaxconvError(f"{file} is not a WAV file of plain samples") from None
    if seconds < 0.1:
        raise JaxconvError(f"{file} is too short to hear")
    return f"<audio>{shutil.copyfile(file, copy)}</audio>"
