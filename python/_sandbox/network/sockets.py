"""TCP sockets: clients of the hosts that are allowed, and servers on a loopback of the session's own."""

import asyncio
import errno
import math
import socket
import time
from collections.abc import Buffer, Callable
from typing import Any, NoReturn, Self

from .. import fibers
from . import links, names
from .links import LONGEST_SEND, Link, Paired, Port

_standard: Any = socket.socket
# Those whose sockets were detached, until another takes them.
_detached: dict[int, Link] = {}


def _tcp_only(*_: object, **__: object) -> NoReturn:
    raise OSError(errno.EOPNOTSUPP, "this sandbox has TCP sockets only: no UDP or Unix sockets, and no dup")


class Socket:
    def __init__(self, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None) -> None:
        if family not in (-1, socket.AF_INET, socket.AF_INET6) or type not in (-1, socket.SOCK_STREAM):
            _tcp_only()
        self.family = socket.AF_INET if family == -1 else socket.AddressFamily(family)
        self.type, self.proto = socket.SOCK_STREAM, max(proto, 0)
        self.timeout = socket.getdefaulttimeout()
        self._link = Link() if fileno is None else links.by_descriptor[fileno]
        _detached.pop(self._link.descriptor, None)
        self._options: dict[tuple[int, int], Any] = {}
        self._io_refs, self._closed = 0, False

    makefile = _standard.makefile
    close = _standard.close
    _decref_socketios = _standard._decref_socketios
    sendfile = _standard._sendfile_use_send
    _check_sendfile_params = _standard._check_sendfile_params
    sendto = recvfrom = dup = _tcp_only

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<socket.socket fd={self.fileno()}, raddr={self._link.peer}>"

    def _real_close(self) -> None:
        self._link.close()

    def _wait(self, ready: Callable[[], bool]) -> None:
        deadline = math.inf if self.timeout is None else time.monotonic() + self.timeout
        while not ready():
            # Even a caller that does not wait must let answers in, as it may be polling.
            fibers.park(max(deadline - time.monotonic(), 0))
            if time.monotonic() >= deadline and not ready():
                raise TimeoutError("timed out") if self.timeout else BlockingIOError(errno.EAGAIN, "Try again")

    def _check(self) -> None:
        if self._link.error:
            raise self._link.error.with_traceback(None)
        if self._link.peer is None:
            raise OSError(errno.ENOTCONN, "Socket is not connected")

    def _address(self, address: tuple[str, int]) -> tuple[Any, ...]:
        if self.family == socket.AF_INET:
            return address
        return {"127.0.0.1": "::1", "0.0.0.0": "::"}.get(address[0], address[0]), address[1], 0, 0

    def bind(self, address: tuple[Any, ...]) -> None:
        name, port = address[0].decode() if isinstance(address[0], bytes) else address[0], address[1]
        if not 0 <= port < 1 << 16:
            raise OverflowError("bind(): port must be 0-65535.")
        if isinstance(self._link, Port) or self._link.peer:
            raise OSError(errno.EINVAL, "Invalid argument")
        if not names.is_local(name):
            raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address (a server here is on localhost)")
        self._link = Port(
            {"": "0.0.0.0", "localhost": "127.0.0.1", socket.gethostname(): "127.0.0.1"}.get(name, str(name)), port
        )

    def listen(self, _backlog: int = 0, /) -> None:
        if not isinstance(self._link, Port):
            self.bind(("", 0))
        port: Any = self._link
        port.listen()

    def accept(self) -> tuple[Socket, Any]:
        if not isinstance(port := self._link, Port):
            raise OSError(errno.EINVAL, "Invalid argument")
        self._wait(port.is_readable)
        connection = Socket(self.family)
        connection._link = port.accept()
        return connection, connection.getpeername()

    def detach(self) -> int:
        link, self._link = self._link, Link()
        self.close()
        _detached[link.descriptor] = link
        return link.descriptor

    def get_inheritable(self) -> bool:
        return False

    def set_inheritable(self, _inheritable: bool) -> None:
        """No child can be given a socket, and `subprocess` refuses to try."""

    def connect(self, address: tuple[Any, ...]) -> None:
        name, port = address[:2]
        if not 0 <= port < 1 << 16:
            raise OverflowError("connect(): port must be 0-65535.")
        if self._link.peer and not self._link.error:
            raise OSError(errno.EISCONN, "Socket is already connected")
        links.close_abandoned()
        if isinstance(bound := self._link, Port):
            self._link = Link()
            self._link.address = bound.address
            bound.close()
        self._link.error = None
        self._link.connect(name.decode() if isinstance(name, bytes) else name, port)
        if self.timeout == 0:
            raise BlockingIOError(errno.EINPROGRESS, "Operation in progress")
        self._wait(self._link.is_writable)
        self._check()

    def connect_ex(self, address: tuple[Any, ...]) -> int:
        try:
            self.connect(address)
        except OSError as error:
            return error.errno or errno.EAGAIN
        return 0

    def recv(self, size: int, flags: int = 0) -> bytes:
        link = self._link
        if not link.received:
            self._check()
            if flags & socket.MSG_DONTWAIT and not link.is_readable():
                raise BlockingIOError(errno.EAGAIN, "Try again")
            self._wait(link.is_readable)
        if not link.received:
            self._check()
        data = bytes(link.received[:size])
        if not flags & socket.MSG_PEEK:
            del link.received[:size]
            link.note_taken()
        return data

    def recv_into(self, buffer: Buffer, nbytes: int = 0, flags: int = 0) -> int:
        view = memoryview(buffer).cast("B")
        data = self.recv(nbytes or len(view), flags)
        view[: len(data)] = data
        return len(data)

    def send(self, data: Buffer, flags: int = 0) -> int:
        self._wait(self._link.is_writable)
        self._check()
        self._link.send(piece := bytes(memoryview(data).cast("B")[:LONGEST_SEND]))
        if self.timeout != 0 and not isinstance(self._link, Paired):
            self._wait(self._link.is_writable)
            self._check()
        return len(piece)

    def sendall(self, data: Buffer, flags: int = 0) -> None:
        view = memoryview(data).cast("B")
        while view:
            view = view[Socket.send(self, view) :]

    def shutdown(self, how: int) -> None:
        self._check()
        if how != socket.SHUT_RD:
            self._link.shut_down()
        self._link.ended |= how != socket.SHUT_WR

    def getsockopt(self, level: int, option: int, length: int = 0) -> Any:
        if (level, option) == (socket.SOL_SOCKET, socket.SO_ERROR):
            return self._link.error.errno if self._link.is_writable() and self._link.error else 0
        return (
            self.type
            if (level, option) == (socket.SOL_SOCKET, socket.SO_TYPE)
            else self._options.get((level, option), 0)
        )

    def setsockopt(self, level: int, option: int, value: Any) -> None:
        """Options are only remembered. The server's end has TCP_NODELAY."""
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
        return -1 if self._closed and not self._io_refs else self._link.descriptor

    def getpeername(self) -> tuple[Any, ...] | None:
        self._check()
        return self._link.peer and self._address(self._link.peer)

    def getsockname(self) -> tuple[Any, ...]:
        return self._address(self._link.address)


def socketpair(family: object = None, type: int = socket.SOCK_STREAM, proto: int = 0) -> tuple[Socket, Socket]:
    """Create a pair of connected socket objects."""
    first, second = Socket(type=type), Socket(type=type)
    first._link = link = Paired()
    second._link = Paired(link)
    return first, second


def install() -> None:
    vars(socket).update(socket=Socket, SocketType=Socket, socketpair=socketpair)
    # Pyodide leaves these out, and servers set them without asking.
    vars(socket).update(SO_REUSEADDR=2, SO_REUSEPORT=15)
    vars(asyncio.selector_events)["_HAS_SENDMSG"] = False
