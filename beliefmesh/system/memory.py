"""How much memory is left, under every kind of limit, and what to say when it runs out."""

import contextlib
import errno
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from protocol.errors import InputError

_OWN_PROCESS = Path("/proc/self")
# By file system: a control group's limit, its usage, and the cache within that usage, which the
# kernel gives up when memory is needed.
_CONTROL_FILES = {
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
# How a shortage shows when it strikes in the loading of a library, or the start of a thread.
_SYMPTOMS = "failed to map segment", "cannot map zero-fill", "can't start new thread"


class Room(NamedTuple):
    """Bytes that may still be used, and the words for what limits them."""

    free: int
    limit: str


def shared_room() -> list[Room]:
    """What this process and its children may still use between them."""
    import psutil

    rooms = [Room(psutil.virtual_memory().available, "on this machine")]
    for folder, system in _control_groups():
        limit, usage, caches = _CONTROL_FILES[system]
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max": no limit here
            free = int((folder / limit).read_text()) - int((folder / usage).read_text())
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            free += sum(int(counts.get(cache, 0)) for cache in caches)
            rooms.append(Room(free, "under the memory limit of this container or job"))
    return rooms


def own_room() -> list[Room]:
    """What the limits on each single process leave to this one."""
    if sys.platform != "linux":
        return []
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    limits = [(psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")]
    return [
        Room(most - taken, f"under `ulimit {flag}`")
        for kind, taken, flag in limits
        if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY
    ]


@contextlib.contextmanager
def shortage_explained() -> Iterator[None]:
    """Turn running out of memory into an InputError, as if the size had been refused."""
    try:
        yield
    except Exception as error:
        if not (
            isinstance(error, MemoryError)
            or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
            or (
                isinstance(error, ImportError | OSError | RuntimeError)
                and any(symptom in str(error) for symptom in _SYMPTOMS)
            )
        ):
            raise
        detail = str(error).strip().rpartition("\n")[2] or type(error).__name__
        raise InputError(
            f"There is not enough memory ({detail:.200}). Choose a smaller size, or raise the "
            "limits of this shell (`ulimit -a`), container or job."
        ) from None


def _control_groups() -> Iterator[tuple[Path, str]]:
    """The folder and file system of each group that holds this process, up to the topmost."""
    try:
        groups, mounts = (
            (_OWN_PROCESS / name).read_text(errors="surrogateescape").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:  # not Linux
        return
    own = {}
    for _, controllers, path in (line.split(":", 2) for line in groups):
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for fields in map(str.split, mounts):
        root, mount_point, system = fields[3], fields[4], fields[fields.index("-") + 1]
        if system in own and own[system].is_relative_to(root):
            inner = own[system].relative_to(root)
            yield from ((mount_point / group, system) for group in (inner, *inner.parents))
