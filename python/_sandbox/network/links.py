"""What is beneath a socket: a connection or a port that the server holds (src/broker/network), or one of a pair."""

import errno
import itertools
import os
import selectors
import weakref

from .. import broker, fibers, host
from . import names

LONGEST_SEND = 256 << 10
# Above any descriptor of the file system's.
FIRST_DESCRIPTOR = 10_000
_descriptors = itertools.count(FIRST_DESCRIPTOR)
by_descriptor: weakref.WeakValueDictionary[int, Link] = weakref.WeakValueDictionary()


def any_port() -> int:
    return 32768 + int.from_bytes(os.urandom(2)) % 28000


class Link:
    """The connection beneath a socket. One read is always under way, so that its end is seen."""

    def __init__(self) -> None:
        self.descriptor = next(_descriptors)
        self.peer: tuple[str, int] | None = None
        self.address = ("0.0.0.0", 0)
        self.handle: int | None = None
        self.error: OSError | None = None
        self.received = bytearray()
        self.ended = False
        self._connecting: broker.Pending | None = None
        self._receiving: broker.Pending | None = None
        self._sending: broker.Pending | None = None
        self._forks = host.js.forks()
        by_descriptor[self.descriptor] = self

    def __del__(self) -> None:
        self.close()

    def connect(self, name: str, port: int) -> None:
        self.peer, self._forks = (name, port), host.js.forks()
        self.address = ("127.0.0.1" if names.is_local(name) else self.address[0], self.address[1] or any_port())
        self._connecting = broker.Pending(
            {"connect": {"host": names.name_of(name), "port": port, "from": self.address[1]}}
        )

    def act(self, action: str, data: bytes = b"") -> broker.Pending:
        return broker.Pending({"socket": {"handle": self.handle, "action": action}}, data)

    def send(self, data: bytes) -> None:
        self._sending = self.act("send", data)

    def shut_down(self) -> None:
        self.act("shut_down")

    def is_readable(self) -> bool:
        self._update()
        return bool(self.received or self.ended or self.error)

    def is_writable(self) -> bool:
        self._update()
        return bool(self.error or not (self._connecting or self._sending))

    def note_taken(self) -> None:
        """Call this when some of `received` has been read."""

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
            if self.handle is not None and not (self._receiving or self.ended or len(self.received) > LONGEST_SEND):
                self._receiving = self.act("receive")
                self._receiving.is_answered()
        except OSError as error:
            self.error = names.explain(error, self.peer[0] if self.peer and self.handle is None else None)


class Paired(Link):
    """One end of `socketpair`. Both are in this interpreter, so they outlast a rollback or a sleep."""

    def __init__(self, other: Paired | None = None) -> None:
        super().__init__()
        self.peer = self.address = ("127.0.0.1", 0)
        # The fibers that wait for either end.
        self._waiters: set[int] = other._waiters if other else set()
        self._other: weakref.ref[Paired] = weakref.ref(other or self)
        if other:
            other._other = weakref.ref(self)

    def _wake(self) -> None:
        fibers.wake(list(self._waiters))
        self._waiters.clear()

    def send(self, data: bytes) -> None:
        if (other := self._other()) is None or other.error or other.ended:
            raise OSError(errno.EPIPE, "Broken pipe")
        other.received += data
        self._wake()

    def shut_down(self) -> None:
        if other := self._other():
            other.ended = True
        self._wake()

    def is_readable(self) -> bool:
        if not (self.received or self.ended or self.error):
            self._waiters.add(fibers.current)
            return False
        return True

    def is_writable(self) -> bool:
        if (other := self._other()) and not other.error and len(other.received) > LONGEST_SEND:
            self._waiters.add(fibers.current)
            return False
        return True

    def note_taken(self) -> None:
        self._wake()

    def close(self) -> None:
        super().close()
        self.shut_down()


class Port(Link):
    """A port of the session's own loopback. In a copy of the session it is bound anew, so a server's thread goes on."""

    def __init__(self, name: str, port: int) -> None:
        super().__init__()
        self.is_listening = False
        self._accepting: broker.Pending | None = None
        names.expect_servers()
        while self.handle is None:
            self.address = name, port or any_port()
            try:
                self._bind()
            except OSError as error:
                if port or error.errno != errno.EADDRINUSE:
                    raise

    def _bind(self) -> None:
        self._forks, self._accepting, self.handle = host.js.forks(), None, None
        self.handle = broker.request({"bind": {"port": self.address[1]}})[0]
        if self.is_listening:
            self.listen()

    def act(self, action: str, data: bytes = b"") -> broker.Pending:
        return broker.Pending({"listener": {"handle": self.handle, "action": action}})

    def listen(self) -> None:
        self.is_listening = True
        self.act("listen")

    def is_readable(self) -> bool:
        if self.error or not self.is_listening:
            return True
        if self._forks != host.js.forks():
            self._bind()
        self._accepting = self._accepting or self.act("accept")
        return self._accepting.is_answered()

    def accept(self) -> Link:
        """It must be readable."""
        if self.error or not self._accepting:
            raise self.error or OSError(errno.EINVAL, "Invalid argument")
        accepting, self._accepting, link = self._accepting, None, Link()
        link.handle, port = accepting.result()[0]
        link.peer, link.address = ("127.0.0.1", port), ("127.0.0.1", self.address[1])
        return link

    def close(self) -> None:
        if accepting := self._accepting:
            _abandoned.append(accepting)
        self._accepting = None
        super().close()
        close_abandoned()


# Connections that were given up before they were made, and must be closed if they ever are.
_abandoned: list[broker.Pending] = []


def close_abandoned() -> None:
    for connecting in [pending for pending in _abandoned if pending.is_answered()]:
        _abandoned.remove(connecting)
        try:
            # One that was accepted comes with its port.
            handle = answer[0] if isinstance(answer := connecting.result()[0], list) else answer
            broker.Pending({"socket": {"handle": handle, "action": "close"}})
        except OSError:
            continue


def readiness(descriptor: int, wanted: int) -> int:
    """Which of the selector events `wanted` hold. If none does, the calling fiber is woken when that may change."""
    link, ready = by_descriptor.get(descriptor), 0
    if wanted & selectors.EVENT_READ and (
        link.is_readable() if link else host.js.isStreamReady(descriptor, "read", fibers.current)
    ):
        ready |= selectors.EVENT_READ
    if wanted & selectors.EVENT_WRITE and (
        link.is_writable() if link else host.js.isStreamReady(descriptor, "write", fibers.current)
    ):
        ready |= selectors.EVENT_WRITE
    return ready
