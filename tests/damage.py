"""Seeded damage to a file's bytes, for the tests of every parser."""

import random

_PIECES = [
    b",",
    b";",
    b"\t",
    b'"',
    b"\n",
    b"\r",
    b":",
    b" ",
    b"\0",
    b"\xff",
    b"-",
    b"e",
    b"#",
    b"9" * 30,
]


def damaged(data, count):
    """Yield copies with a few bytes changed, added, removed, repeated or cut off."""
    chance = random.Random(len(data))
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            at, length = chance.randrange(len(copy) + 1), chance.randint(1, 12)
            match chance.randrange(9):
                case 0:
                    del copy[at:]
                case 1 | 2:
                    del copy[at : at + length]
                case 3:
                    copy[at:at] = copy[at : at + length]
                case 4 | 5:
                    copy[at : at + 1] = chance.randbytes(1)
                case _:
                    copy[at:at] = chance.choice(_PIECES)
        yield bytes(copy)
