"""`spk_dict.pt`: for each of a speaking model's voices, a sample, a vector and a first token."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jaxconv.errors import JaxconvError
from jaxconv.sources.pytorch import load_pickle

VOICES_FILE = "spk_dict.pt"
_RANKS = {"ref_mel": 3, "cond": 2, "bos_token": 1}


def read_voices(folder: Path) -> dict[str, dict[str, NDArray[np.float32]]]:
    path = folder / VOICES_FILE
    if not path.is_file():
        raise JaxconvError(f"{path} is missing, and speech needs its voices")
    stored = load_pickle(path, mmap=False)
    import torch

    def values(stored: object, rank: int) -> NDArray[np.float32]:
        return np.array(torch.as_tensor(stored).detach().float().numpy(), ndmin=rank)

    try:
        voices = {
            str(name): {key: values(voice[key], rank) for key, rank in _RANKS.items()}
            for name, voice in stored.items()
        }
    except (AttributeError, KeyError, TypeError, IndexError, RuntimeError):
        voices = {}
    if not voices:
        raise JaxconvError(f"{path} must give each voice a {', a '.join(_RANKS)}")
    return voices
