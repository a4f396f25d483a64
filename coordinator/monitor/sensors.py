"""The network's sensors by name, and what their sites say of them."""

import numpy as np

from coordinator.silence import sensor_names
from coordinator.total import Total
from protocol.arrays import Array
from protocol.calibration import Mark
from protocol.errors import RunError
from protocol.messages import Sensors

_HOW = {
    Mark.HIGHER: "higher than usual",
    Mark.LOWER: "lower than usual",
    Mark.NOISIER: "varying more than usual",
    Mark.STEADIER: "varying less than usual",
    Mark.FASTER: "changing faster than usual",
    Mark.SLOWER: "changing more slowly than usual",
    Mark.OTHER_MIX: "showing its symbols in an unusual mix",
    Mark.NEW_SYMBOL: "showing a symbol that the evidence lacks",
}


def told(total: Total) -> list[Sensors]:
    """What each member tells of its columns."""
    return [found.sensors or Sensors([]) for found in total.findings]


class Roll:
    """The members' sensors in order, and those of the sites that are away."""

    def __init__(self, sites: list[str], total: Total, known: dict[str, list[str]]) -> None:
        """`known` has the columns of sites that were seen before, and is brought up to date."""
        members = [sites[index] for index in total.members.tolist()]
        known |= {site: own.columns for site, own in zip(members, told(total), strict=True)}
        named = sensor_names({site: known.get(site, [site]) for site in sites})
        self.widest = max(len(named[site]) for site in members)
        self.names = [name for site in members for name in named[site]]
        self.everyone = [name for site in sites for name in named[site]]
        self.away = {n: "its site is away" for s in sites if s not in members for n in named[s]}
        self._places = np.flatnonzero([name not in self.away for name in self.everyone])

    def marks(self, total: Total, windows: int) -> Array:
        """(windows, sensors)."""
        return self._table(total, "marks", np.uint8, windows)

    def floats(self, total: Total, field: str, rows: int) -> Array | None:
        """A local run's levels or ranges, for `everyone`: (rows, sensors)."""
        if not all(getattr(own, field) for own in told(total)):
            return None
        table = np.full((rows, len(self.everyone)), np.nan, "<f8")
        table[:, self._places] = self._table(total, field, "<f8", rows)
        return table

    def alarms(self, marks: Array) -> dict[str, str]:
        """From one window's marks: the sensors in alarm, and how each differs."""
        ways = marks % Mark.SILENT
        return {self.names[n]: _HOW.get(ways[n], "unusual") for n in np.flatnonzero(ways)}

    def silent(self, marks: Array) -> dict[str, str]:
        """From one window's marks: the silent sensors, and why."""
        return {
            self.names[n]: "stuck at one value" if marks[n] & Mark.STUCK else "no readings"
            for n in np.flatnonzero(marks & Mark.SILENT)
        } | self.away

    def _table(self, total: Total, field: str, dtype: type | str, rows: int) -> Array:
        try:
            parts = [np.frombuffer(getattr(own, field), dtype) for own in told(total)]
            table = np.hstack([part.reshape(rows, -1) for part in parts])
            return table.reshape(rows, len(self.names))
        except ValueError:
            raise RunError(f"A site's {field} do not fit its columns.") from None
