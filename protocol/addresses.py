"""Network addresses: HOST:PORT as people type it, and tcp:// endpoints as ZeroMQ takes them."""

import socket
from urllib.parse import urlsplit

from protocol.errors import InputError


def split(address: str, default_port: int | None = None) -> tuple[str, int]:
    """The host and port of HOST:PORT or [IPv6]:PORT, with or without a scheme."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, default_port if parts.port is None else parts.port
    except ValueError:
        host = port = None
    if not host or port is None:
        raise InputError(f"{address!r} is not an address. Write HOST:PORT, or [IPv6]:PORT.")
    return ("0.0.0.0" if host == "*" else host), port


def endpoint(host: str, port: int) -> str:
    """A ZeroMQ endpoint."""
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def resolve(host: str) -> str:
    """A host's IP address. IPv4 comes first, so that both ends of a link choose alike."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot find the host {host!r}: {error}. Check its name.") from None
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def resolved(address: str) -> str:
    """The endpoint of an address, with its host looked up."""
    host, port = split(address)
    return endpoint(resolve(host), port)


def own_host_towards(address: str) -> str:
    """This machine's IP address on the interface that leads to `address`."""
    host, port = split(address)
    ip = resolve(host)
    try:
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((ip, port))  # only looks up the route: nothing is sent
            return str(probe.getsockname()[0])
    except OSError as error:
        raise InputError(
            f"No route leads to {host}: {error.strerror}. Check the address."
        ) from None
