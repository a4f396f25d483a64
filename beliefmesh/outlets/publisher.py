"""Sends verdicts to an MQTT topic. They are retained, and a last will replaces a stale one."""

import contextlib
import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from beliefmesh.results.summary import FORMAT
from beliefmesh.system.broker import Broker, Link
from protocol.errors import InputError

_MOST_QUEUED = 1000
_PARTING_SECONDS = 2.0
_GONE = json.dumps(
    {
        "format": FORMAT,
        "outcome": "no-data",
        "best": None,
        "answer": "No data: the coordinator is offline.",
        "alarms": [],
        "silent": [],
    }
)


class Publisher:
    """While the broker is away, only the latest verdict is kept."""

    def __init__(self, address: str) -> None:
        broker = Broker.at(address)
        if {"+", "#"} & set(broker.topic):
            raise InputError(f"--publish needs one topic, but {broker.topic} has a wildcard.")
        self._topic, self._latest = broker.topic, _GONE
        self._client = client = broker.client()
        self._troubles: deque[str | None] = deque(maxlen=100)
        client.will_set(broker.topic, _GONE, qos=1, retain=True)
        client.max_queued_messages_set(_MOST_QUEUED)
        self._link = Link(
            broker, client, lambda _: self._publish(self._latest), self._troubles.append
        )

    def send(self, verdict: dict[str, Any]) -> None:
        """Publish a verdict, without its timeline, which can be long."""
        self._latest = json.dumps({key: own for key, own in verdict.items() if key != "timeline"})
        if self._client.is_connected():
            self._publish(self._latest)

    def news(self) -> Iterator[str | None]:
        """Each new trouble with the broker, and None when it has ended."""
        while self._troubles:
            yield self._troubles.popleft()

    def close(self) -> None:
        """A broker drops the will of a client that says goodbye, so it is published here."""
        self._latest = _GONE
        with contextlib.suppress(RuntimeError, ValueError):  # it is not connected, or has no room
            self._publish(_GONE).wait_for_publish(_PARTING_SECONDS)
        self._link.close()

    def _publish(self, payload: str) -> Any:
        return self._client.publish(self._topic, payload, qos=1, retain=True)
