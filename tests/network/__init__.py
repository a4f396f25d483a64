"""Separate machines, as network namespaces whose only way out is a switch of our own."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import require

SWITCH = Path(__file__).with_name("switch.py")


def require_namespaces(*programs):
    programs = "ip", "unshare", *programs
    require(all(map(shutil.which, programs)), ", ".join(programs))
    allowed = subprocess.call(["unshare", "--net", "true"]) == 0 and Path("/dev/net/tun").exists()
    require(allowed, "root, to make network namespaces and TUN devices")


@contextlib.contextmanager
def namespace(label):
    """The prefix that runs a command in a new namespace, which has nothing but loopback."""
    name = f"beliefmesh-{os.getpid()}-{label}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
        yield ["ip", "netns", "exec", name]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


class Machines(contextlib.ExitStack):
    """A namespace and an address for each name. `capture` gets every packet between them."""

    def __init__(self, names, delay=0.0):
        super().__init__()
        self.hosts = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        self.capture, self._delay = Path("capture").absolute(), delay

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.prefixes = {name: stack.enter_context(namespace(name)) for name in self.hosts}
            ports = [f"{self.prefixes[name][-1]}={host}" for name, host in self.hosts.items()]
            line = [sys.executable, "-I", SWITCH, str(self._delay), self.capture, *ports]
            line = [*stack.enter_context(namespace("switch")), *line]
            switch = stack.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE))
            stack.callback(switch.kill)
            assert switch.stdout.readline() == b"ready\n"
            self.push(stack.pop_all())
        return self

    def cut(self, at, senders):
        """Have one machine drop all packets from others."""
        hosts = ", ".join(self.hosts[name] for name in senders)
        chain = f"type filter hook input priority 0; ip saddr {{ {hosts} }} drop;"
        self._nft(at, f"table ip cut {{ chain input {{ {chain} }}; }}")

    def refuse_inbound(self, at):
        """A firewall that lets in only the answers to the machine's own connections."""
        chain = "type filter hook input priority 0; tcp flags & (syn | ack) == syn drop;"
        self._nft(at, f"table ip wall {{ chain input {{ {chain} }}; }}")

    def hide_behind_nat(self, name):
        """Make a machine a router, and put the name's commands behind it, at a private address."""
        router, inner = self.prefixes[name], self.enter_context(namespace(f"{name}-inside"))
        for prefix, line in [
            (router, f"ip link add lan type veth peer name lan netns {inner[-1]}"),
            (router, "ip address add 192.168.1.1/24 dev lan"),
            (router, "ip link set lan up"),
            (router, "sysctl -q net.ipv4.ip_forward=1"),
            (inner, "ip address add 192.168.1.2/24 dev lan"),
            (inner, "ip link set lan up"),
            (inner, "ip route add default via 192.168.1.1"),
        ]:
            subprocess.run([*prefix, *line.split()], check=True)
        chain = "type nat hook postrouting priority 100; oifname uplink masquerade random;"
        self._nft(name, f"table ip nat {{ chain out {{ {chain} }}; }}")
        self.prefixes[name] = inner

    def heal(self, at):
        self._nft(at, "delete table ip cut")

    def _nft(self, at, rules):
        subprocess.run([*self.prefixes[at], "nft", rules], check=True)
