"""The one atomic writer."""

import os
import sys
from pathlib import Path

import pytest

from beliefmesh.storage.durable import write_atomically


def test_a_private_file_stays_private_beside_a_draft_that_a_crash_left():
    Path(".key.draft").write_text("half")
    Path(".key.draft").chmod(0o644)
    write_atomically(Path("key"), b"secret", mode=0o600)
    assert (Path("key").stat().st_mode & 0o777, os.listdir()) == (0o600, ["key"])  # noqa: PTH208


@pytest.mark.parametrize(
    ("platform", "sync", "synced"), [("linux", True, 2), ("win32", True, 1), ("linux", False, 0)]
)
def test_the_folder_is_synced_only_where_it_can_be(platform, sync, synced, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", calls.append)
    monkeypatch.setattr(sys, "platform", platform)
    write_atomically(Path("file"), b"data", sync=sync)
    assert (len(calls), Path("file").read_bytes()) == (synced, b"data")
