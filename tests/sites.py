"""A deployment by hand: a folder for each site, with only that site's data and key."""

import json
import shutil
from pathlib import Path

import numpy as np

import beliefmesh
from beliefmesh.cli import main
from tests.support import assert_close, events, finish, settled, start, summary_of, wait_for

NAMES = ["north", "east", "south", "west"]
HYPOTHESES = ["calm-waters", "heavy-leak"]


def write_experiment(path, owners, rounds, top=""):
    """An experiment that lists every agent, but the data of `owners` alone."""
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    lines = [f"hypotheses = {json.dumps(HYPOTHESES)}", top]
    for seed, name in enumerate(NAMES):
        lines += ["[[agents]]", f'name = "{name}"']
        if name in owners:
            rng = np.random.default_rng(seed)
            calm, leak = rng.multinomial(30, [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]).tolist()
            symbols = rng.choice(3, rounds, p=[0.1, 0.3, 0.6])
            np.savetxt(path.parent / f"{name}.txt", symbols, "%d")
            lines += [f"evidence = {{ calm-waters = {calm}, heavy-leak = {leak} }}"]
            lines += [f'observations = "{name}.txt"']
    path.write_text("\n".join(lines) + "\n")
    return path


class Sites:
    """`prefixes` holds the command that runs a program on a site's machine."""

    def __init__(self, rounds=200, top="", prefixes=None, reveal=False):
        self.flags = ["--reveal"] * reveal
        self.prefixes, self.address = prefixes or {}, None
        whole = write_experiment("whole/network.toml", NAMES, rounds, top)
        self.expected = beliefmesh.simulate(whole, follow=False)
        assert main(["keys", str(whole), "--out", "keys"]) == 0
        for name in ["coordinator", *NAMES]:
            write_experiment(f"{name}/network.toml", [name], rounds, top)
            shutil.copy(f"keys/{name}.key", name)
        self.out = Path("coordinator/out")

    def start(self, site, *arguments, **options):
        return start(*arguments, cwd=site, prefix=self.prefixes.get(site, ()), **options)

    def coordinator(self, listen="127.0.0.1:0", *extra, out="out"):
        self.out = Path("coordinator", out)
        where = "--listen", listen, "--key", "coordinator.key", "--out", out
        line = "coordinator", "network.toml", *where, "--json", "--no-report", *extra, *self.flags
        process = self.start("coordinator", *line)
        self.address = wait_for(lambda: events(self.out, "listening"))[0]["address"]
        return process

    def agent(self, name, *extra, **options):
        where = "--connect", self.address, "--key", f"{name}.key"
        return self.start(
            name, "agent", "network.toml", *where, "--json", *extra, *self.flags, **options
        )

    def agents(self, names=NAMES):
        return [self.agent(name) for name in names]

    def require_right(self, coordinator, agents):
        """All end well, with the beliefs that `simulate` gives. Gives the coordinator's output."""
        done = finish(coordinator)
        assert_close(settled(summary_of(done)), self.expected.settled)
        for agent in agents:
            told = summary_of(finish(agent))
            assert_close(told["settled"], self.expected.pooled)
            assert told["verdicts"] == self.expected.verdicts
        return done
