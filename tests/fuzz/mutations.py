"""Seeded damage to a file's bytes, or to the structure of its JSON."""

import json
import re
import struct

NUMBERS = (0, 1, 2, 3, 7, 127, 255, 256, 2**15, 2**16 - 1, 2**24, 2**31 - 1, 2**31, 2**32 - 1)
VALUES = (
    *(None, True, False, -1, 0.5, 1e300, float("nan"), 2**63, *NUMBERS),
    *("", " ", "a", "\0", "\ud800", "é" * 300, "../x", "(", "{{", "*", "4", "<0x00>"),
    *([], {}, [[]], [None], [1, 2], ["a", "b"], {"a": 1}, {"type": "x"}),
)
WORDS = (
    *(
        b"true",
        b"-1",
        b"1e999",
        b"nan",
        b"0",
        b"99999999999",
        b'""',
        b'"*"',
        b"[]",
        b"{}",
        b"[[1]]",
    ),
    *(b"1979-05-27", b"\n", b"=", b"[", b"]", b"\xff", b"\0", b"{{", b"%}", b"~", b"none", b"|"),
)


def damaged(data, name, random):
    if name.endswith(".json") and random.random() < 0.9:
        return _restructured(data, random)
    if name.endswith(".safetensors") and random.random() < 0.7:
        end = 8 + struct.unpack_from("<Q", data)[0]
        header = _restructured(data[8:end], random)
        return struct.pack("<Q", len(header)) + header + data[end:]
    step = _reworded if name.endswith((".toml", ".jinja", ".tiktoken")) else _scrambled
    for _ in range(random.choice((1, 1, 2, 4))):
        data = step(data or b"a", random)
    return data


def _scrambled(data, random):
    # Headers come first, so early places are likelier.
    place = random.randrange(len(data) if random.random() < 0.5 else min(len(data), 400))
    kind, span = random.randrange(10), random.choice((1, 4, 60))
    if kind < 4:
        return data[:place] + bytes([random.randrange(256)]) + data[place + 1 :]
    if kind < 7:
        place -= place % random.choice((1, 4))
        return data[:place] + struct.pack("<I", random.choice(NUMBERS)) + data[place + 4 :]
    rest = (b"", data[place + span :], data[max(place - span, 0) :])[kind - 7]
    return data[:place] + rest


def _reworded(data, random):
    words = re.findall(rb'"[^"\n]*"|[\w.]+|\s+|.', data, re.DOTALL)
    words[random.randrange(len(words))] = random.choice(random.choice((WORDS, words, [b""])))
    return b"".join(words)


def _restructured(data, random):
    document = json.loads(data)
    for _ in range(random.choice((1, 1, 2))):
        parent = document
        while parent:
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            key, kind = random.choice(keys), random.random()
            if parent[key] and isinstance(parent[key], dict | list) and random.random() < 0.75:
                parent = parent[key]
                continue
            if kind < 0.2:
                del parent[key]
            else:
                value = parent[random.choice(keys)] if kind < 0.3 else random.choice(VALUES)
                parent[key] = json.loads(json.dumps(value))
            break
    return json.dumps(document).encode()
