"""What leaves an agent, and who else can take part."""

import os
import re
import struct
import subprocess
from pathlib import Path

import msgpack
import numpy as np
import psutil
import pytest

from tests.support import RECORDER, command, events, finish, require, start, summary_of, wait_for

EVIDENCE = [[70001, 80021, 90031], [71011, 81023, 91033], [72019, 82031, 92041]]


def leaves(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def test_traffic_and_run_folder_hold_no_private_data(sabotage, tmp_path):
    observed = np.random.default_rng(0).choice(3, (3, 30_000), p=[0.2, 0.3, 0.5])
    text = 'hypotheses = ["x"]\nbatch = 1000\n'
    for index, (evidence, seen) in enumerate(zip(EVIDENCE, observed, strict=True)):
        text += f'[[agents]]\nname = "n{index}"\nevidence = {{ x = {evidence} }}\n'
        text += f"observations = {seen.tolist()}\ndistribution = [0.2, 0.3, 0.5]\n"
    Path("experiment.toml").write_text(text)
    sabotage(f"FOLDER = {str(tmp_path)!r}" + RECORDER)
    launcher = start("run", "experiment.toml", "--json", "--out", "out")
    summary = summary_of(finish(launcher))

    sent = {int(p.stem): list(msgpack.Unpacker(p.open("rb"))) for p in tmp_path.glob("*.sent")}
    assert set(sent) == {launcher.pid, *(agent["pid"] for agent in summary["agents"].values())}
    messages = {pid: [msgpack.unpackb(data) for data in frames] for pid, frames in sent.items()}
    shares = {pid: [m for m in each if isinstance(m, list)] for pid, each in messages.items()}
    assert shares.pop(launcher.pid) == []
    # Every edge of every round was served by its own source: two edges an agent.
    assert {len(each) for each in shares.values()} == {2 * events("out", "finished")[0]["round"]}

    counts = [np.bincount(seen).tolist() for seen in observed]
    secrets = {*leaves(EVIDENCE), *map(sum, EVIDENCE), *leaves(counts)} - set(sent)
    values = list(leaves(list(messages.values())))
    assert not secrets & {value for value in values if isinstance(value, int | float)}
    traffic = b"".join(data for frames in sent.values() for data in frames)
    stored = b"".join(path.read_bytes() for path in Path("out").iterdir())
    forms = [struct.pack("<d", secret) for secret in secrets]
    assert not [secret for secret in secrets if struct.pack("<q", secret) in traffic]
    forms += [seen[:40].astype(kind).tobytes() for seen in observed for kind in ("u1", "i8", "f8")]
    forms += [msgpack.packb(seen[:40].tolist())[3:] for seen in observed]
    assert not [form for form in forms if form in traffic or form in stored]
    without_pids = re.sub(rb'"pid": ?\d+', b"", stored)  # which may equal a count by chance
    assert not [count for count in leaves(EVIDENCE) if b" %d" % count in without_pids]


def test_an_agent_process_holds_only_its_own_evidence():
    require(Path("/proc/self/mem").exists() and os.geteuid() == 0, "root on Linux")
    text = 'hypotheses = ["x"]\nrounds = 100_000_000\n'
    for index, evidence in enumerate(EVIDENCE):
        text += f'[[agents]]\nname = "n{index}"\nevidence = {{ x = {evidence} }}\n'
        text += "distribution = [0.2, 0.3, 0.5]\n"
    Path("experiment.toml").write_text(text)
    launcher = start("run", "experiment.toml", "--out", "out")
    try:
        wait_for(lambda: events("out", "epoch"))
        for event in events("out", "joined"):
            memory = writable_memory(event["pid"])
            held = [struct.pack("<3d", *evidence) in memory for evidence in EVIDENCE]
            assert held == [event["agent"] == f"n{index}" for index in range(3)]
    finally:
        launcher.terminate()
        finish(launcher)


def writable_memory(pid):
    regions = []
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            addresses, permissions = line.split()[:2]
            low, high = (int(address, 16) for address in addresses.split("-"))
            if permissions.startswith("rw"):
                try:
                    regions.append(os.pread(memory.fileno(), high - low, low))
                except OSError:  # unmapped since the list was read
                    continue
    return b"".join(regions)


def test_another_user_cannot_join():
    require(os.geteuid() == 0, "root, to act as another user")
    launcher = start("run", "--agents", 3, "--rounds", 10**8, "--out", "out", umask=0)
    try:
        wait_for(lambda: events("out", "epoch"))
        family = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children(True)]
        assert not [link for process in family for link in process.net_connections("inet")]
        paths = {link.laddr for process in family for link in process.net_connections("unix")}
        paths.discard("")
        assert len(paths) == 4
        for path in paths:
            # Connecting to a socket takes the right to write to it.
            assert subprocess.call(["test", "-w", path]) == 0
            assert subprocess.call(["test", "-w", path], user=65534, group=65534, cwd="/") == 1
    finally:
        launcher.terminate()
        finish(launcher)


@pytest.mark.parametrize("verb", ["run", "simulate"])
def test_an_earlier_run_is_never_overwritten(verb):
    arguments = verb, "--agents", 2, "--rounds", 5
    assert command(*arguments, "--out", "out").returncode == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    again = command(*arguments, "--out", "out", "--seed", 1)
    assert (again.returncode, "already holds a run" in again.stderr) == (2, True)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
