"""Feeds damaged copies of one file to its reader, under caps on memory and time.

Each input must give a result or a `JaxconvError`. Anything else is printed, with its seed.
"""

import resource
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from random import Random

import jaxconv
from jaxconv.api.order import Order
from jaxconv.api.writing import Writing
from jaxconv.errors import JaxconvError, explaining_os_errors
from jaxconv.recipe import Recipe
from jaxconv.sources.tokenizer import load_tokenizer
from jaxconv.targets.mnn.tokenizer import encode_tokenizer
from tests.fuzz.mutations import damaged

MEMORY_BYTES, SECONDS = 2**31, 10


class TooSlow(BaseException):
    pass


@explaining_os_errors()
def plan(source, **options):
    """All of a conversion but its kernels."""
    order = Order.parse(source, source.parent / "out", **options)
    made = Writing.plan(order, order.open()).draft.planned.plan
    for render in (*made.documents.values(), *(piece.render for piece in made.pieces)):
        render()


def tokenize(file):
    encode_tokenizer(load_tokenizer(file.parent, {}), 2**12)


READERS = {
    "folder": lambda file: plan(file.parent),
    "file": plan,
    "adapter": lambda file: plan(file.parent.parent / "base", lora=file.parent),
    "listing": lambda file: jaxconv.inspect(file),
    "tokenizer": tokenize,
    "recipe": lambda file: Recipe.load(file, {}),
    "batch": lambda file: jaxconv.batch(file, dry_run=True),
}


def fuzz(reader, file, seeds):
    def interrupt(*_):
        raise TooSlow

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGALRM, interrupt)
    sound, places = file.read_bytes(), set()
    reader(file)
    for seed in seeds:
        file.write_bytes(damaged(sound, file.name, Random(seed)))
        signal.alarm(SECONDS)
        try:
            with suppress(JaxconvError):
                reader(file)
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if "jaxconv" in Path(frame.filename).parts][-1]
            if (place := f"{own.filename}:{own.lineno}") not in places:
                print(f"seed {seed}: {error!r:.150} at {place}", flush=True)
            places.add(place)
    signal.alarm(0)


if __name__ == "__main__":
    fuzz(READERS[sys.argv[1]], Path(sys.argv[2]), range(int(sys.argv[3])))
