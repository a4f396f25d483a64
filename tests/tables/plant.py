"""Generated sensor readings, whose true state is known."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import beliefmesh


def readings(rng, rows, sensors=6, persistence=0.0, drift=0.0, common=0.0, shift=0.0):
    """Unit noise about 21. `drift` moves a whole recording, and `common` is a shared variance."""
    shocks = rng.normal(size=(rows + 100, sensors + 1)) * np.sqrt(1 - persistence**2)
    noise = lfilter([1], [1, -persistence], shocks, axis=0)[100:] + drift * rng.normal(
        size=sensors + 1
    )
    values = 21 + shift + np.sqrt(1 - common) * noise[:, 1:] + np.sqrt(common) * noise[:, :1]
    return pd.DataFrame(values, columns=[f"s{n}" for n in range(sensors)])


def timed(table, start="2031-05-01", step="1min"):
    return table.assign(time=pd.date_range(start, periods=len(table), freq=step).astype(str))


def watch(evidence, observations, **options):
    return beliefmesh.simulate(evidence=evidence, observations=observations, **options)
