"""How an answer names sensors, and the silent ones among them."""

from collections import Counter

from protocol.errors import listing


def sensor_names(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """By site. A name that several sites use gets its site's before it."""
    uses = Counter(name for own in columns.values() for name in own)
    return {
        site: [name if uses[name] == 1 else f"{site}/{name}" for name in own]
        for site, own in columns.items()
    }


def silence(silent: dict[str, str], title: str = "Silent") -> list[str]:
    """A sentence on these sensors, each given with its reason; or none."""
    groups = {why: [name for name in silent if silent[name] == why] for why in silent.values()}
    parts = [f"{listing(names, 10)} ({why})" for why, names in groups.items()]
    return [f"{title}: {'; '.join(parts)}."] if parts else []
