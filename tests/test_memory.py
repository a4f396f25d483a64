"""Limits on memory other than the machine's own."""

import resource
from pathlib import Path

import pytest

import beliefmesh
from beliefmesh.cli import main
from beliefmesh.system import memory
from tests.support import command, environment

MIB = 2**20


@pytest.mark.parametrize(
    ("kind", "flag"), [(resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")]
)
def test_a_size_over_a_ulimit_is_refused_at_once(kind, flag):
    def limit():
        resource.setrlimit(kind, (700 * MIB, 700 * MIB))

    size = "--agents", 500, "--trials", 500
    env = environment(OPENBLAS_NUM_THREADS="1")
    done = command("simulate", *size, preexec_fn=limit, env=env)
    assert (done.returncode, f"MiB is free under `ulimit {flag}`" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("membership", "mount", "files", "unlimited"),
    [
        ("0::/job/step", "/ {} rw - cgroup2 none rw", ("max", "current", ""), "max"),
        (
            "4:memory:/box/job/step\n3:cpu:/other\n0::/",
            "/box {} rw shared:1 - cgroup none rw,memory",
            ("limit_in_bytes", "usage_in_bytes", "total_"),
            2**63 - 4096,
        ),
    ],
)
def test_the_tightest_control_group_counts_and_its_cache_is_free(
    monkeypatch, tmp_path, membership, mount, files, unlimited
):
    monkeypatch.setattr(memory, "_OWN_PROCESS", tmp_path)
    Path("cgroup").write_text(membership)
    Path("mountinfo").write_text(f"30 20 0:25 {mount.format(tmp_path / 'groups')}\n")
    limit, usage, prefix = files
    for group, most in [("groups/job", 100 * MIB), ("groups/job/step", unlimited)]:
        Path(group).mkdir(parents=True)
        Path(group, f"memory.{limit}").write_text(f"{most}\n")
        Path(group, f"memory.{usage}").write_text(f"{90 * MIB}\n")
        Path(group, "memory.stat").write_text(f"anon 5\n{prefix}inactive_file {30 * MIB}\n")
    with pytest.raises(beliefmesh.InputError, match="40 MiB is free under the memory limit"):
        beliefmesh.run(agents=20)
    assert len(beliefmesh.simulate(agents=20, rounds=5).agents) == 20


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(12, "Cannot allocate memory"),
        ImportError("libarrow.so: failed to map segment from shared object"),
        RuntimeError("can't start new thread"),
    ],
)
def test_running_out_of_memory_is_explained(monkeypatch, capsys, error):
    def exhaust(_):
        raise error

    monkeypatch.setattr("beliefmesh.simulator.request.simulate_request", exhaust)
    assert main(["simulate"]) == 2
    assert capsys.readouterr().err.startswith("error: There is not enough memory")


def test_an_agent_that_runs_out_of_memory_says_so(sabotage):
    sabotage("""
from beliefmesh.launch.agent_job import AgentJob
AgentJob._load = lambda job: bytes(2**60)
""")
    done = command("run", "--agents", 2)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "There is not enough memory" in done.stderr
