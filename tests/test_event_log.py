"""A live run's log stays bounded, and making room in it puts nothing at risk."""

import contextlib
import resource
from pathlib import Path

import pytest

from beliefmesh.storage import event_log, state
from protocol.errors import InputError, RunError
from tests.support import events
from tests.test_faults import small_disk  # noqa: F401

HERE = Path()
LOG = Path("events.jsonl")


@pytest.fixture(autouse=True)
def small_log(monkeypatch):
    monkeypatch.setattr(event_log, "_MOST_BYTES", 4000)


def log(numbers, folder=HERE, bounded=True):
    for number in numbers:
        event_log.append(folder, {"event": "verdict", "rows": number}, bounded)


def logged(folder=HERE):
    return [event["rows"] for event in events(folder)]


def test_the_oldest_lines_go_and_the_mode_stays():
    LOG.touch(0o600)
    log(range(1000))
    rows = logged()
    assert rows == [*range(rows[0], 1000)]
    assert 3400 < LOG.stat().st_size < 4100
    assert LOG.stat().st_mode & 0o777 == 0o600


def test_a_failure_while_making_room_loses_no_line():
    log(range(200), bounded=False)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, hard))
    try:
        with pytest.raises(RunError, match="File too large"):
            log([200])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert logged() == [*range(200)]
    assert [*HERE.iterdir()] == [LOG]


def test_a_disk_too_full_for_a_copy_still_takes_lines(small_disk):  # noqa: F811
    log(range(200), small_disk, bounded=False)
    with contextlib.suppress(OSError):
        (small_disk / "ballast").write_bytes(bytes(2**24))
    log([200], small_disk)  # the log's last page has room for it
    assert logged(small_disk) == [*range(201)]
    (small_disk / "ballast").unlink()
    log([201], small_disk)
    assert 0 < logged(small_disk)[0] < logged(small_disk)[-1] == 201


def test_the_folder_stays_locked_while_its_log_is_replaced():
    log([0])
    with state.locked(HERE):
        log(range(1000))
        with pytest.raises(InputError, match="still going"), state.locked(HERE):
            pass
