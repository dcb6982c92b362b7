"""Replaces `socket.getaddrinfo` and `socket.gethostbyname` with look-ups by the server.

The server allows or refuses a connection by host name, so each address remembers the name that it came from.
"""

import errno
import re
import socket
from typing import Any

from .. import broker, host, threads

_SERVICE_PORTS = {"http": 80, "https": 443}
# The host name that last resolved to each address, for libraries that turn an address into a plain string.
_last_name_by_address: dict[str, str] = {}
_may_have_servers = False


class _ResolvedAddress(str):
    """An IP address that carries the host name which it was resolved from."""

    name: str


def host_name_of(address: str) -> str:
    """Returns the host name that `address` was resolved from, or `address` itself if none is known."""
    return address.name if isinstance(address, _ResolvedAddress) else _last_name_by_address.get(address, address)


def is_local(name: str) -> bool:
    """Returns whether `name` means this machine, such as "localhost" or a loopback address."""
    local_names = ("", "localhost", "0.0.0.0", "::", "::1", socket.gethostname())
    return name in local_names or bool(re.fullmatch(r"127(\.\d+){3}", name))


def expect_servers() -> None:
    """Records that the session may run servers.

    From then on, a port of localhost that nobody has bound is more likely meant as the session's than as the host's.
    """
    global _may_have_servers
    _may_have_servers = True


def translate_error(error: OSError, peer: str | None = None) -> OSError:
    """Returns the exception to raise for a failed look-up or connection. `peer` is the host being connected to.

    Libraries often hide an error's text, so a refusal by the server's policy is also noted in the call's reply.
    """
    if error.errno == errno.ECONNABORTED:
        is_local_peer = peer is not None and is_local(peer)
        if not (is_local_peer and _may_have_servers):
            host.note(f"Refused: {error.strerror}.")
        # Code that waits for its own server to start expects ECONNREFUSED.
        if is_local_peer and (_may_have_servers or threads.any_running()):
            return OSError(
                errno.ECONNREFUSED, f"Connection refused (none listens in this session, and {error.strerror})"
            )
    return socket.gaierror(socket.EAI_NONAME, error.strerror) if error.errno == errno.ENOENT else error


def _lookup(name: str | bytes | None, port: int | None) -> str:
    name = name.decode() if isinstance(name, bytes) else name or "localhost"
    # Code looks up its own host name to label a log or a message, and not to connect.
    if name == socket.gethostname():
        return "127.0.0.1"
    try:
        # The session has a private loopback, so only connecting shows whether a local address is allowed.
        if is_local(name):
            text = "127.0.0.1" if name == "localhost" else name
        else:
            text, _ = broker.request({"lookup": {"host": host_name_of(name), "port": port or None}})
    except OSError as error:
        raise translate_error(error) from None
    address = _ResolvedAddress(text)
    address.name = _last_name_by_address[text] = host_name_of(name)
    return address


def getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> list[Any]:
    """Returns one address only, which is enough: on connecting, the server tries all addresses of the name."""
    port_number = _SERVICE_PORTS.get(port) or int(port or 0)
    if not 0 <= port_number < 1 << 16:
        raise OverflowError("port must be 0-65535")
    address = "0.0.0.0" if not host and flags & socket.AI_PASSIVE else _lookup(host, port_number)
    return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port_number))]


def install() -> None:
    vars(socket).update(getaddrinfo=getaddrinfo, gethostbyname=lambda name: _lookup(name, None))
