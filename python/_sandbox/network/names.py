"""Looking up hosts. The server decides by name, so an address remembers the name that it came from."""

import errno
import re
import socket
from typing import Any

from .. import broker, host, threads

_SERVICES = {"http": 80, "https": 443}
# For libraries that make a plain string of an address.
_last_names: dict[str, str] = {}
_may_have_servers = False


class _Address(str):
    name: str


def name_of(address: str) -> str:
    return address.name if isinstance(address, _Address) else _last_names.get(address, address)


def is_local(name: str) -> bool:
    return name in ("", "localhost", "0.0.0.0", "::", "::1", socket.gethostname()) or bool(
        re.fullmatch(r"127(\.\d+){3}", name)
    )


def expect_servers() -> None:
    """From now on, a port of localhost that nobody has bound is more likely the session's than the host's."""
    global _may_have_servers
    _may_have_servers = True


def explain(error: OSError, peer: str | None = None) -> OSError:
    """Libraries often hide an error's text, so a refusal by policy also goes in the reply."""
    if error.errno == errno.ECONNABORTED:
        may_be_own = peer is not None and is_local(peer)
        if not (may_be_own and _may_have_servers):
            host.note(f"Refused: {error.strerror}.")
        # Code that waits for its own server to start expects this.
        if may_be_own and (_may_have_servers or threads.any_running()):
            return OSError(
                errno.ECONNREFUSED, f"Connection refused (none listens in this session, and {error.strerror})"
            )
    return socket.gaierror(socket.EAI_NONAME, error.strerror) if error.errno == errno.ENOENT else error


def _lookup(name: str | bytes | None, port: int | None) -> str:
    name = name.decode() if isinstance(name, bytes) else name or "localhost"
    # Code asks this to label a log or a message, and not to connect.
    if name == socket.gethostname():
        return "127.0.0.1"
    try:
        # The session has a loopback of its own, so only connecting shows whether it is allowed.
        local = "127.0.0.1" if name == "localhost" else name
        text, _ = (
            (local, b"")
            if is_local(name)
            else broker.request({"lookup": {"host": name_of(name), "port": port or None}})
        )
    except OSError as error:
        raise explain(error) from None
    address = _Address(text)
    address.name = _last_names[text] = name_of(name)
    return address


def getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> list[Any]:
    """One address is enough: the server tries all that the name has."""
    number = _SERVICES.get(port) or int(port or 0)
    if not 0 <= number < 1 << 16:
        raise OverflowError("port must be 0-65535")
    address = "0.0.0.0" if not host and flags & socket.AI_PASSIVE else _lookup(host, number)
    return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, number))]


def install() -> None:
    vars(socket).update(getaddrinfo=getaddrinfo, gethostbyname=lambda name: _lookup(name, None))
