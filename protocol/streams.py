"""Independent random streams, each a pure function of the seed and its place."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """What a stream is for. Changing a number changes every seeded result."""

    WORLD = 0
    EVIDENCE = 1
    OBSERVATIONS = 2
    GRAPH = 3
    BAND = 4
    CHAOS = 5
    FATE = 6
    CHANGE = 7


def stream(
    seed: int, purpose: Purpose, first: int = 0, second: int = 0, *more: int
) -> np.random.Generator:
    """The stream at a place, such as (trial, agent). Keys of one length cannot collide."""
    # These are the words of SeedSequence(seed, spawn_key=place), which takes twice as long.
    words = [seed & 0xFFFFFFFF, seed >> 32, 0, 0, purpose, first, second, *more]
    return np.random.Generator(np.random.PCG64(np.array(words, np.uint32)))
