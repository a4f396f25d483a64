"""A service's verdict while too few sites are present to work out any sum."""

import numpy as np

from coordinator import verdicts
from coordinator.check import Check
from coordinator.conclusion import Conclusion, Monitored
from coordinator.plan import Plan
from coordinator.silence import sensor_names
from coordinator.timeline import Timeline
from protocol.arrays import Ints
from protocol.errors import listing


def too_few(plan: Plan, members: Ints, why: str, timeline: Timeline) -> Conclusion:
    """No data: every sensor counts as silent, and the last alarms stand."""
    unknown = np.full((1, len(plan.terms.hypotheses)), np.nan)
    named = sensor_names({site: timeline.sensors.get(site, [site]) for site in plan.names})
    sensors = [name for own in named.values() for name in own]
    alarms = timeline.latest.alarms if timeline.latest else {}
    return Conclusion(
        members,
        0,
        0,
        settled=unknown.repeat(len(members), axis=0),
        scores=unknown.repeat(len(members), axis=0),
        pooled=unknown,
        limit=unknown,
        judgement=verdicts.withhold(np.ones(unknown.shape, bool), "no-data"),
        check=Check.untested("unchecked", unknown.size),
        answer=f"No data. {why}" + f" In alarm before that: {listing(alarms)}." * bool(alarms),
        standing=dict.fromkeys(plan.terms.hypotheses, "inconclusive"),
        sensors=[None] * len(members),
        silent=sensors,
        monitored=Monitored(None, None, alarms, [], sensors, None),
        quiet=True,
        final=False,
    )
