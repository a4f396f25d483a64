"""Forwards IP packets between namespaces, late and on record: switch.py DELAY FILE NAME=HOST ...

It needs only TUN devices, so it works on kernels without netem.
"""

import contextlib
import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def plug_in(namespace, host):
    port = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(port, TUNSETIFF, struct.pack("16sH22x", b"uplink", IFF_TUN | IFF_NO_PI))
    for line in [
        f"link set uplink netns {namespace}",
        f"-n {namespace} address add {host}/24 dev uplink",
        f"-n {namespace} link set uplink up",
    ]:
        subprocess.run(["ip", *line.split()], check=True)
    return port


def forward(ports, delay, capture):
    flying = deque()
    while True:
        wait = max(0, flying[0][0] - time.monotonic()) if flying else None
        for port in select.select(list(ports.values()), [], [], wait)[0]:
            packet = os.read(port, 2**16)
            if packet[0] >> 4 == 4 and packet[16:20] in ports:
                capture.write(packet)
                flying.append((time.monotonic() + delay, packet))
        while flying and flying[0][0] <= time.monotonic():
            packet = flying.popleft()[1]
            with contextlib.suppress(OSError):
                os.write(ports[packet[16:20]], packet)


if __name__ == "__main__":
    delay, path, *machines = sys.argv[1:]
    pairs = [machine.split("=") for machine in machines]
    ports = {socket.inet_aton(host): plug_in(name, host) for name, host in pairs}
    with Path(path).open("wb", buffering=0) as capture:
        print("ready", flush=True)
        forward(ports, float(delay), capture)
