"""GPT-2's spelling of bytes as printable characters."""

_VISIBLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]

# Indexed by byte. Visible bytes stand for themselves; the others take U+0100 onwards, in order.
ALPHABET = "".join(chr(b if b in _VISIBLE else 256 + _HIDDEN.index(b)) for b in range(256))


def spell(data: bytes) -> str:
    return data.decode("latin-1").translate(ALPHABET)


def unspell(token: str) -> bytes:
    """A token that is not in the alphabet stands for its own text."""
    try:
        return bytes(map(ALPHABET.index, token))
    except ValueError:
        return token.encode()
