"""Finds the last rows read in a file whose oldest rows have been trimmed."""

from itertools import accumulate
from typing import NamedTuple

from beliefmesh.live.log_file import LogFile
from beliefmesh.live.source import CHUNK, Position
from beliefmesh.live.text import Text

# Fewer bytes than these may be alike by chance: anywhere in a file, or at its top.
_TELLING_ANYWHERE, _TELLING_AT_TOP = 256, 32
_COMPARED_BYTES = 2**16


class Overlap(NamedTuple):
    """Where the rows that have been read end now."""

    offset: int
    sure: bool


def find_overlap(file: LogFile, position: Position, text: Text) -> Overlap | None:
    """None if the file has none of the last rows read."""
    return _anywhere(file, position) or _at_top(file, position, text)


def is_trimmed_copy(file: LogFile, overlap: Overlap, old: LogFile, position: Position) -> bool:
    """Whether the rows further up are the old file's too, as they are not in a new file."""
    size = max(0, min(_COMPARED_BYTES, min(overlap.offset, position.offset) - len(position.head)))
    ours, theirs = file.read(overlap.offset - size, size), old.read(position.offset - size, size)
    return overlap.sure and ours == theirs


def _anywhere(file: LogFile, position: Position) -> Overlap | None:
    last, ends = position.last, set()
    if len(last) < _TELLING_ANYWHERE:
        return None
    for offset in range(0, position.offset, CHUNK):
        block = file.read(offset, min(CHUNK, position.offset - offset) + len(last))
        if not block:
            break
        places = block.find(last), block.rfind(last)
        ends |= {offset + place + len(last) for place in places if place >= 0}
    return Overlap(max(ends), len(ends) == 1) if ends else None


def _at_top(file: LogFile, position: Position, text: Text) -> Overlap | None:
    """So few of the rows read are left that they stand right under the header, if that is left."""
    head, last = position.head, position.last
    top = file.read(0, len(head) + len(last))
    headers = [size for size in _starts(text, head) if top.startswith(head[:size])]
    for start in _starts(text, last):
        rows = last[start:]
        for size in headers:
            if top.startswith(rows, size) and "".join(text.decode([rows])).strip():
                sure = len(rows) >= _TELLING_AT_TOP and last.find(rows) == start
                return Overlap(size + len(rows), sure)
    return None


def _starts(text: Text, data: bytes) -> list[int]:
    return [0, *accumulate(map(len, text.split(data)[:-1]))]
