"""TCP client sockets, each a connection that the server holds (src/broker/network)."""

import asyncio
import errno
import itertools
import math
import selectors
import socket
import time
import weakref
from collections.abc import Buffer, Callable
from typing import Any, NoReturn, Self

from .. import broker, fibers, host
from . import names

_LONGEST_SEND = 256 << 10
# Above any descriptor of the file system's.
FIRST_DESCRIPTOR = 10_000
_descriptors = itertools.count(FIRST_DESCRIPTOR)
_links: weakref.WeakValueDictionary[int, Link] = weakref.WeakValueDictionary()
_standard: Any = socket.socket


class Link:
    """The connection beneath a socket. One read is always under way, so that its end is seen."""

    def __init__(self) -> None:
        self.descriptor = next(_descriptors)
        self.peer: tuple[str, int] | None = None
        self.handle: int | None = None
        self.error: OSError | None = None
        self.received = bytearray()
        self.ended = False
        self._connecting: broker.Pending | None = None
        self._receiving: broker.Pending | None = None
        self._sending: broker.Pending | None = None
        self._forks = host.js.forks()
        _links[self.descriptor] = self

    def __del__(self) -> None:
        self.close()

    def connect(self, name: str, port: int) -> None:
        self.peer, self._forks = (name, port), host.js.forks()
        self._connecting = broker.Pending({"connect": {"host": names.name_of(name), "port": port}})

    def act(self, action: str, data: bytes = b"") -> broker.Pending:
        return broker.Pending({"socket": {"handle": self.handle, "action": action}}, data)

    def send(self, data: bytes) -> None:
        self._sending = self.act("send", data)

    def is_readable(self) -> bool:
        self._update()
        return bool(self.received or self.ended or self.error)

    def is_writable(self) -> bool:
        self._update()
        return bool(self.error or not (self._connecting or self._sending))

    def close(self) -> None:
        if connecting := self._connecting:
            _abandoned.append(connecting)
        elif self.handle is not None:
            self.act("close")
        self.handle = self._connecting = self._receiving = None
        self.error = self.error or OSError(errno.EBADF, "Bad file descriptor")

    def _update(self) -> None:
        if self.error:
            return
        try:
            if self.peer and self._forks != host.js.forks():
                raise OSError(errno.ECONNRESET, "the connection ended when the session was restored or forked")
            if self._connecting and self._connecting.is_answered():
                connecting, self._connecting = self._connecting, None
                self.handle = connecting.result()[0]
            if self._sending and self._sending.is_answered():
                self._sending.result()
                self._sending = None
            if self._receiving and self._receiving.is_answered():
                data = self._receiving.result()[1]
                self.received += data
                self.ended, self._receiving = not data, None
            if self.handle is not None and not (self._receiving or self.ended or len(self.received) > _LONGEST_SEND):
                self._receiving = self.act("receive")
                self._receiving.is_answered()
        except OSError as error:
            self.error = names.explain(error)


# Connections that were given up before they were made, and must be closed if they ever are.
_abandoned: list[broker.Pending] = []


def _close_abandoned() -> None:
    for connecting in [pending for pending in _abandoned if pending.is_answered()]:
        _abandoned.remove(connecting)
        try:
            broker.Pending({"socket": {"handle": connecting.result()[0], "action": "close"}})
        except OSError:
            continue


def readiness(descriptor: int, wanted: int) -> int:
    """Which of the selector events `wanted` hold. If none does, the calling fiber is woken when that may change."""
    if (link := _links.get(descriptor)) is None:
        return wanted
    ready = 0
    if wanted & selectors.EVENT_READ and link.is_readable():
        ready |= selectors.EVENT_READ
    if wanted & selectors.EVENT_WRITE and link.is_writable():
        ready |= selectors.EVENT_WRITE
    return ready


def _clients_only(*_: object, **__: object) -> NoReturn:
    raise OSError(errno.EOPNOTSUPP, "this sandbox has TCP client sockets only: no servers, UDP or Unix sockets")


class Socket:
    def __init__(self, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None) -> None:
        if family not in (-1, socket.AF_INET, socket.AF_INET6) or type not in (-1, socket.SOCK_STREAM):
            _clients_only()
        self.family = socket.AF_INET if family == -1 else socket.AddressFamily(family)
        self.type, self.proto = socket.SOCK_STREAM, max(proto, 0)
        self.timeout = socket.getdefaulttimeout()
        self._link = Link() if fileno is None else _links[fileno]
        self._options: dict[tuple[int, int], Any] = {}
        self._io_refs, self._closed = 0, False

    makefile = _standard.makefile
    close = _standard.close
    _decref_socketios = _standard._decref_socketios
    bind = listen = accept = sendto = recvfrom = dup = _clients_only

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

    def connect(self, address: tuple[Any, ...]) -> None:
        name, port = address[:2]
        if not 0 <= port < 1 << 16:
            raise OverflowError("connect(): port must be 0-65535.")
        if self._link.peer and not self._link.error:
            raise OSError(errno.EISCONN, "Socket is already connected")
        _close_abandoned()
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
            self._wait(link.is_readable)
        if not link.received:
            self._check()
        data = bytes(link.received[:size])
        if not flags & socket.MSG_PEEK:
            del link.received[:size]
        return data

    def recv_into(self, buffer: Buffer, nbytes: int = 0, flags: int = 0) -> int:
        view = memoryview(buffer).cast("B")
        data = self.recv(nbytes or len(view), flags)
        view[: len(data)] = data
        return len(data)

    def send(self, data: Buffer, flags: int = 0) -> int:
        self._wait(self._link.is_writable)
        self._check()
        self._link.send(piece := bytes(memoryview(data).cast("B")[:_LONGEST_SEND]))
        if self.timeout != 0:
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
            self._link.act("shut_down")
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

    def getpeername(self) -> tuple[str, int] | None:
        self._check()
        return self._link.peer

    def getsockname(self) -> tuple[str, int]:
        return "0.0.0.0", 0


def install() -> None:
    vars(socket).update(socket=Socket, SocketType=Socket, socketpair=_clients_only)
    vars(asyncio.selector_events)["_HAS_SENDMSG"] = False
