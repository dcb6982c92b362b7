"""Replaces `socket.socket` with TCP sockets that go through the server.

Clients can reach the hosts that the server allows, and servers listen on a loopback that is private to the session.
Each socket keeps its state in an endpoint (links.py).
"""

import asyncio
import errno
import math
import socket
import time
from collections.abc import Buffer, Callable
from typing import Any, NoReturn, Self

from .. import fibers
from . import links, names
from .links import MAX_SEND_BYTES, BoundPort, Endpoint, PairEndpoint

_OriginalSocket: Any = socket.socket
# By descriptor: keeps the endpoint of a detached socket alive until a new socket takes the descriptor.
_detached_endpoints: dict[int, Endpoint] = {}


def _tcp_only(*_: object, **__: object) -> NoReturn:
    raise OSError(errno.EOPNOTSUPP, "this sandbox has TCP sockets only: no UDP or Unix sockets, and no dup")


class Socket:
    def __init__(self, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None) -> None:
        if family not in (-1, socket.AF_INET, socket.AF_INET6) or type not in (-1, socket.SOCK_STREAM):
            _tcp_only()
        self.family = socket.AF_INET if family == -1 else socket.AddressFamily(family)
        self.type, self.proto = socket.SOCK_STREAM, max(proto, 0)
        self.timeout = socket.getdefaulttimeout()
        self._endpoint = Endpoint() if fileno is None else links.by_descriptor[fileno]
        _detached_endpoints.pop(self._endpoint.descriptor, None)
        self._options: dict[tuple[int, int], Any] = {}
        self._io_refs, self._closed = 0, False

    makefile = _OriginalSocket.makefile
    close = _OriginalSocket.close
    _decref_socketios = _OriginalSocket._decref_socketios
    sendfile = _OriginalSocket._sendfile_use_send
    _check_sendfile_params = _OriginalSocket._check_sendfile_params
    sendto = recvfrom = dup = _tcp_only

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<socket.socket fd={self.fileno()}, raddr={self._endpoint.peer}>"

    def _real_close(self) -> None:
        self._endpoint.close()

    def _wait(self, ready: Callable[[], bool]) -> None:
        """Waits until `ready()` is true, within the socket's timeout."""
        deadline = math.inf if self.timeout is None else time.monotonic() + self.timeout
        while not ready():
            # Even a non-blocking socket yields once, so that the server's answers reach a caller that is polling.
            fibers.park(max(deadline - time.monotonic(), 0))
            if time.monotonic() >= deadline and not ready():
                raise TimeoutError("timed out") if self.timeout else BlockingIOError(errno.EAGAIN, "Try again")

    def _raise_unless_connected(self) -> None:
        if self._endpoint.error:
            raise self._endpoint.error.with_traceback(None)
        if self._endpoint.peer is None:
            raise OSError(errno.ENOTCONN, "Socket is not connected")

    def _address_for_family(self, address: tuple[str, int]) -> tuple[Any, ...]:
        """Returns an IPv4 address pair in the form of this socket's address family."""
        if self.family == socket.AF_INET:
            return address
        return {"127.0.0.1": "::1", "0.0.0.0": "::"}.get(address[0], address[0]), address[1], 0, 0

    def bind(self, address: tuple[Any, ...]) -> None:
        name, port = address[0].decode() if isinstance(address[0], bytes) else address[0], address[1]
        if not 0 <= port < 1 << 16:
            raise OverflowError("bind(): port must be 0-65535.")
        if isinstance(self._endpoint, BoundPort) or self._endpoint.peer:
            raise OSError(errno.EINVAL, "Invalid argument")
        if not names.is_local(name):
            raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address (a server here is on localhost)")
        addresses = {"": "0.0.0.0", "localhost": "127.0.0.1", socket.gethostname(): "127.0.0.1"}
        self._endpoint = BoundPort(addresses.get(name, str(name)), port)

    def listen(self, _backlog: int = 0, /) -> None:
        if not isinstance(self._endpoint, BoundPort):
            self.bind(("", 0))
        port: Any = self._endpoint
        port.listen()

    def accept(self) -> tuple[Socket, Any]:
        if not isinstance(port := self._endpoint, BoundPort):
            raise OSError(errno.EINVAL, "Invalid argument")
        self._wait(port.is_readable)
        connection = Socket(self.family)
        connection._endpoint = port.accept()
        return connection, connection.getpeername()

    def detach(self) -> int:
        endpoint, self._endpoint = self._endpoint, Endpoint()
        self.close()
        _detached_endpoints[endpoint.descriptor] = endpoint
        return endpoint.descriptor

    def get_inheritable(self) -> bool:
        return False

    def set_inheritable(self, _inheritable: bool) -> None:
        """Does nothing: no child process can be given a socket, and `subprocess` refuses to try."""

    def connect(self, address: tuple[Any, ...]) -> None:
        name, port = address[:2]
        if not 0 <= port < 1 << 16:
            raise OverflowError("connect(): port must be 0-65535.")
        if self._endpoint.peer and not self._endpoint.error:
            raise OSError(errno.EISCONN, "Socket is already connected")
        links.close_abandoned()
        if isinstance(bound := self._endpoint, BoundPort):
            self._endpoint = Endpoint()
            self._endpoint.address = bound.address
            bound.close()
        self._endpoint.error = None
        self._endpoint.connect(name.decode() if isinstance(name, bytes) else name, port)
        if self.timeout == 0:
            raise BlockingIOError(errno.EINPROGRESS, "Operation in progress")
        self._wait(self._endpoint.is_writable)
        self._raise_unless_connected()

    def connect_ex(self, address: tuple[Any, ...]) -> int:
        try:
            self.connect(address)
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    def recv(self, size: int, flags: int = 0) -> bytes:
        endpoint = self._endpoint
        if not endpoint.received:
            self._raise_unless_connected()
            if flags & socket.MSG_DONTWAIT and not endpoint.is_readable():
                raise BlockingIOError(errno.EAGAIN, "Try again")
            self._wait(endpoint.is_readable)
        if not endpoint.received:
            self._raise_unless_connected()
        data = bytes(endpoint.received[:size])
        if not flags & socket.MSG_PEEK:
            del endpoint.received[:size]
            endpoint.on_data_read()
        return data

    def recv_into(self, buffer: Buffer, nbytes: int = 0, flags: int = 0) -> int:
        view = memoryview(buffer).cast("B")
        data = self.recv(nbytes or len(view), flags)
        view[: len(data)] = data
        return len(data)

    def send(self, data: Buffer, flags: int = 0) -> int:
        self._wait(self._endpoint.is_writable)
        self._raise_unless_connected()
        self._endpoint.send(chunk := bytes(memoryview(data).cast("B")[:MAX_SEND_BYTES]))
        if self.timeout != 0 and not isinstance(self._endpoint, PairEndpoint):
            self._wait(self._endpoint.is_writable)
            self._raise_unless_connected()
        return len(chunk)

    def sendall(self, data: Buffer, flags: int = 0) -> None:
        view = memoryview(data).cast("B")
        while view:
            view = view[Socket.send(self, view) :]

    def shutdown(self, how: int) -> None:
        self._raise_unless_connected()
        if how != socket.SHUT_RD:
            self._endpoint.shut_down()
        self._endpoint.at_eof |= how != socket.SHUT_WR

    def getsockopt(self, level: int, option: int, length: int = 0) -> Any:
        if (level, option) == (socket.SOL_SOCKET, socket.SO_ERROR):
            return self._endpoint.error.errno if self._endpoint.is_writable() and self._endpoint.error else 0
        if (level, option) == (socket.SOL_SOCKET, socket.SO_TYPE):
            return self.type
        return self._options.get((level, option), 0)

    def setsockopt(self, level: int, option: int, value: Any) -> None:
        """Only records the option, for `getsockopt`. The server's real socket has TCP_NODELAY set."""
        self._options[level, option] = value

    def settimeout(self, seconds: float | None) -> None:
        if seconds is not None and seconds < 0:
            raise ValueError("Timeout value out of range")
        self.timeout = seconds

    def gettimeout(self) -> float | None:
        return self.timeout

    def setblocking(self, blocks: bool) -> None:
        self.timeout = None if blocks else 0.0

    def getblocking(self) -> bool:
        return self.timeout != 0

    def fileno(self) -> int:
        return -1 if self._closed and not self._io_refs else self._endpoint.descriptor

    def getpeername(self) -> tuple[Any, ...] | None:
        self._raise_unless_connected()
        return self._endpoint.peer and self._address_for_family(self._endpoint.peer)

    def getsockname(self) -> tuple[Any, ...]:
        return self._address_for_family(self._endpoint.address)


def socketpair(family: object = None, type: int = socket.SOCK_STREAM, proto: int = 0) -> tuple[Socket, Socket]:
    """Create a pair of connected socket objects."""
    first, second = Socket(type=type), Socket(type=type)
    first._endpoint = endpoint = PairEndpoint()
    second._endpoint = PairEndpoint(endpoint)
    return first, second


def install() -> None:
    vars(socket).update(socket=Socket, SocketType=Socket, socketpair=socketpair)
    # Pyodide leaves these constants out, and server libraries use them without checking that they exist.
    vars(socket).update(SO_REUSEADDR=2, SO_REUSEPORT=15)
    vars(asyncio.selector_events)["_HAS_SENDMSG"] = False
