"""Writes the tables in this folder: a made-up pump, read once a minute. No reading is real."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SENSORS = ["flow", "pressure", "temperature", "vibration"]
NOISE = np.array([2.0, 0.08, 1.0, 0.25])
PERSISTENCE = 0.7
# The sensors' means, the share of time that the relief valve is open, and knocks per minute.
STATES = {
    "normal": ([120, 4.2, 55, 2.0], 0.1, 0.5),
    "leak": ([113, 3.9, 55, 2.0], 0.1, 0.5),
    "worn bearing": ([120, 4.2, 59, 3.0], 0.1, 2.5),
    "blocked": ([95, 5.3, 66, 1.0], 0.9, 0.5),
}
KNOWN = ["normal", "leak", "worn bearing"]


def record(rng: np.random.Generator, state: str, rows: int) -> pd.DataFrame:
    """One recording, which drifts slowly and has an offset of its own."""
    means, open_share, knocks = STATES[state]
    shocks = rng.normal(size=(rows, len(SENSORS))) * np.sqrt(1 - PERSISTENCE**2)
    drift = lfilter([1], [1, -PERSISTENCE], shocks, axis=0) + 0.3 * rng.normal(size=len(SENSORS))
    return pd.DataFrame((means + NOISE * drift).round(2), columns=SENSORS).assign(
        valve=np.where(rng.random(rows) < open_share, "open", "shut"),
        knocks=rng.poisson(knocks, rows),
        state=state,
    )


def table(rng: np.random.Generator, day: str, states: list[str], rows: int) -> pd.DataFrame:
    """Recordings one after another, with the time in front."""
    frame = pd.concat([record(rng, state, rows) for state in states], ignore_index=True)
    frame.insert(0, "time", pd.date_range(day, periods=len(frame), freq="min"))
    return frame


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    tables = {
        "labelled": table(generator, "2024-03-01", KNOWN * 3, 80),
        "held_out": table(generator, "2024-03-02", KNOWN * 3, 80),
        "today": table(generator, "2024-03-03", ["leak"], 40).drop(columns="state"),
        "unknown": table(generator, "2024-03-04", ["blocked"], 40).drop(columns="state"),
    }
    for name, frame in tables.items():
        frame.to_csv(Path(__file__).with_name(f"{name}.csv"), index=False)
