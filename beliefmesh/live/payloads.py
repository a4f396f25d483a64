"""Turns MQTT messages into the lines of a table, which the one table reader then reads."""

import csv
import io
import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from beliefmesh.tables import cells
from beliefmesh.tables.clock import CLOCK_NAME
from beliefmesh.tables.readings import same_sensor

HEADER = "time,sensor,value\n"
_SHORT_CLOCKS = "t", "ts"
_NAMING = "sensor", "tag", "name", "entity id"
_DEEPEST = 4


class Payloads:
    """A message may be a bare value, a JSON object of readings, or a list of such objects."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._matched: dict[str, str | None] = {}

    def readings(self, topic: str, payload: bytes) -> Iterator[tuple[str | None, str, str]]:
        """The time, the sensor and the value of each. Raises ValueError if it is not text."""
        text = payload.decode("utf-8-sig").strip()
        message = json.loads(text, parse_float=str) if text[:1] in ("{", "[", '"') else text
        for item in message if isinstance(message, list) else [message]:
            fields = dict(_flat(item, "", _DEEPEST))
            words = {key: cells.words(key) for key in fields}
            clock = [
                k for k in fields if CLOCK_NAME.fullmatch(words[k]) or words[k] in _SHORT_CLOCKS
            ]
            stamp = fields[clock[0]] if clock else None
            own = next((fields[key] for key in fields if words[key] in _NAMING), None)
            for key in (key for key in fields if key not in clock and words[key] not in _NAMING):
                parts = [
                    *topic.removesuffix("/state").removesuffix("/value").split("/"),
                    own,
                    key if words[key] not in ("value", "state") else "",
                ]
                lone = len(self._columns) == 1 and words[key] in ("", "value", "state")
                yield stamp, self._sensor(".".join(filter(None, parts)), lone), fields[key]

    def _sensor(self, path: str, lone: bool) -> str:
        """The evidence's column that the topic and the key end in; otherwise those themselves."""
        if path not in self._matched and len(self._matched) < 10_000:
            alike = [name for name in self._columns if same_sensor(name.replace("/", "."), path)]
            self._matched[path] = max(alike, key=len, default=None)
        return self._matched.get(path) or (self._columns[0] if lone else path)


def as_lines(readings: list[tuple[str | None, str, str]]) -> bytes:
    """Lines under `HEADER`. A reading without a time of its own gets the present."""
    now = time.time()
    present = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1e6):06}Z"
    text = io.StringIO()
    rows = (
        [" ".join(cell.split()) for cell in (stamp or present, *rest)] for stamp, *rest in readings
    )
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")


def _flat(value: Any, key: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth:
        for name, inner in value.items():
            yield from _flat(inner, f"{key}.{name}".lstrip("."), depth - 1)
    elif not isinstance(value, dict | list):
        yield key, "" if value is None else str(value)
