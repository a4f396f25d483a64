"""Times and durations in edge files, as seconds."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from beliefmesh.tables import cells
from protocol.arrays import Floats
from protocol.errors import InputError

_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?![\d.])[ ,T]*(.*)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_ANY_DAY = "1970-01-01 "


def duration(text: str, place: str) -> float:
    """The seconds in a duration such as `20s`, `15 min` or `1 day`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about spellings such as 1H and 1d
            seconds = pd.Timedelta(re.sub(r"weeks?$", "W", text.strip())).total_seconds()
    except (ValueError, OverflowError):
        seconds = np.nan
    if not seconds > 0 or cells.is_number(text.strip()):
        raise InputError(f"{place} is {text!r}. Use a number above 0, or 20s, 15min, 6h or 1day.")
    return seconds


def seconds_of(texts: list[str], time_format: str | None, origin: str) -> Floats:
    """Seconds since 1970, with NaN for a text that is no time. Without a zone, a time is UTC."""
    if time_format is not None:
        try:
            return _parse(texts, time_format)
        except (ValueError, re.error) as error:
            raise InputError(f"The time format {time_format!r} is not valid: {error}") from None
    dated = [_DAY_AND_MONTH.fullmatch(text) for text in texts]
    if any(dated):
        return _day_and_month(dated, origin)
    texts = [_ANY_DAY + text if _TIME_OF_DAY.match(text) else text for text in texts]
    seconds = _parse(texts, "ISO8601")
    others = [row for row in np.flatnonzero(np.isnan(seconds)) if cells.is_time(texts[row])]
    seconds[others] = _parse([texts[row] for row in others], "mixed")
    return seconds


def _day_and_month(dated: list[re.Match[str] | None], origin: str) -> Floats:
    """Dates like 4/15/04, in whichever order of day and month fits them all."""
    parts = [match.group(1, 3, 4, 5) if match else ("", "", "", "") for match in dated]
    year = "%Y" if len(max(part[2] for part in parts)) == 4 else "%y"
    days = [" ".join(part[:3]) for part in parts]
    month_first, day_first = (_parse(days, f"{order} {year}") for order in ("%m %d", "%d %m"))
    failures = np.isnan(month_first).sum(), np.isnan(day_first).sum()
    differences = month_first - day_first
    if failures == (0, 0) and np.ptp(differences) > 0:
        example = dated[int(np.abs(differences).argmax())]
        assert example is not None
        raise InputError(
            f"{origin}: {example[0]!r} may have the day or the month first, and no other date "
            "tells. Give --time-format, such as '%d/%m/%Y %H:%M'."
        )
    codes, clocks = pd.factorize(np.array([_ANY_DAY + part[3] for part in parts], object))
    of_day = _parse(list(clocks), "mixed")[codes]
    return np.asarray((month_first if failures[0] <= failures[1] else day_first) + of_day)


def _parse(texts: list[str], time_format: str) -> Floats:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # what cannot be parsed is reported by the caller
        times: Any = pd.to_datetime(texts, format=time_format, errors="coerce", utc=True)
    return np.array((times - pd.Timestamp(0, tz="UTC")).total_seconds(), float)
