"""Independent random streams, each a pure function of the seed and its place."""

import itertools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from protocol.arrays import Array

_POOL_WORDS = 4
_FEW_PLACES = 32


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
    place = purpose, first, second, *more
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=place)))


def streams(
    seed: int, purpose: Purpose, places: Sequence[tuple[int, ...]]
) -> list[np.random.Generator]:
    """The `stream` at each place, of two or more numbers, in a fifth of the time."""
    if len(places) < _FEW_PLACES:
        return [stream(seed, purpose, *place) for place in places]
    words = np.array([seed & 0xFFFFFFFF, seed >> 32, 0, 0, purpose], np.uint32)
    states = _seed_states([*words[:, None], *np.array(places, np.uint32).T])
    return [np.random.Generator(np.random.PCG64(_Seeded(own))) for own in states]  # type: ignore[arg-type]


class _Seeded(ISeedSequence):
    def __init__(self, state: Array) -> None:
        self._state = state

    def generate_state(self, n_words: int, dtype: Any = None) -> Array:
        return self._state


def _seed_states(words: list[Array]) -> Array:
    """What `SeedSequence` gives PCG64, for many keys at once. A test holds it to numpy's own."""
    hashed = _hasher(0x43B0D7E5, 0x931E8875)
    pool = [*map(hashed, words[:_POOL_WORDS])]

    def stir(place: int, word: Array) -> None:
        mixed = 0xCA01F9DD * pool[place] - 0x4973F715 * hashed(word)
        pool[place] = mixed ^ mixed >> 16

    for source, place in itertools.permutations(range(_POOL_WORDS), 2):
        stir(place, pool[source])
    for word, place in itertools.product(words[_POOL_WORDS:], range(_POOL_WORDS)):
        stir(place, word)
    halves = np.column_stack([*map(_hasher(0x8B51F9DD, 0x58F38DED), 2 * pool)]).astype(np.uint64)
    return np.asarray(halves[:, ::2] | halves[:, 1::2] << 32)


def _hasher(key: int, factor: int) -> Callable[[Array], Array]:
    """A hash of 32-bit words, whose key moves on with each call."""

    def hashed(word: Array) -> Array:
        nonlocal key
        before, key = key, key * factor % 2**32
        word = (word ^ before) * key
        return np.asarray(word ^ word >> 16)

    return hashed
