"""Endpoints: the state behind each socket object of sockets.py.

An endpoint is a connection or a bound port that the server holds (src/broker/network/), or one end of a socket pair. No
method here waits for data. A readiness check that fails arranges for the calling fiber (thread) to be woken when the
answer may have changed.
"""

import errno
import itertools
import os
import selectors
import weakref

from .. import broker, fibers, host
from . import names

# The most that one send carries. An endpoint also stops receiving while it holds more unread data than this.
MAX_SEND_BYTES = 256 << 10
# Sockets' descriptors start above any descriptor of the file system.
FIRST_DESCRIPTOR = 10_000
_descriptors = itertools.count(FIRST_DESCRIPTOR)
by_descriptor: weakref.WeakValueDictionary[int, Endpoint] = weakref.WeakValueDictionary()


def random_port() -> int:
    """Returns a random port in the ephemeral range."""
    return 32768 + int.from_bytes(os.urandom(2)) % 28000


class Endpoint:
    """A TCP connection that the server holds, and the base class of the other endpoints.

    One read is always under way, so that the end of the stream is seen.
    """

    def __init__(self) -> None:
        self.descriptor = next(_descriptors)
        self.peer: tuple[str, int] | None = None
        self.address = ("0.0.0.0", 0)
        # The server's id for the connection or port, or `None` before it is made and after it is closed.
        self.handle: int | None = None
        self.error: OSError | None = None
        self.received = bytearray()
        self.at_eof = False
        self._connecting: broker.PendingRequest | None = None
        self._receiving: broker.PendingRequest | None = None
        self._sending: broker.PendingRequest | None = None
        # A fork or a restore of the session changes this count, and the copy does not have the server's handle.
        self._fork_count = host.js.forks()
        by_descriptor[self.descriptor] = self

    def __del__(self) -> None:
        self.close()

    def connect(self, name: str, port: int) -> None:
        self.peer, self._fork_count = (name, port), host.js.forks()
        self.address = ("127.0.0.1" if names.is_local(name) else self.address[0], self.address[1] or random_port())
        self._connecting = broker.PendingRequest(
            {"connect": {"host": names.host_name_of(name), "port": port, "from": self.address[1]}}
        )

    def send_request(self, action: str, data: bytes = b"") -> broker.PendingRequest:
        """Asks the server to do `action` on this endpoint's handle, and does not wait for the answer."""
        return broker.PendingRequest({"socket": {"handle": self.handle, "action": action}}, data)

    def send(self, data: bytes) -> None:
        self._sending = self.send_request("send", data)

    def shut_down(self) -> None:
        self.send_request("shut_down")

    def is_readable(self) -> bool:
        self._update()
        return bool(self.received or self.at_eof or self.error)

    def is_writable(self) -> bool:
        self._update()
        return bool(self.error or not (self._connecting or self._sending))

    def on_data_read(self) -> None:
        """Call this after removing data from `received`."""

    def close(self) -> None:
        if connecting := self._connecting:
            _abandoned_connections.append(connecting)
        elif self.handle is not None:
            self.send_request("close")
        self.handle = self._connecting = self._receiving = None
        self.error = self.error or OSError(errno.EBADF, "Bad file descriptor")

    def _update(self) -> None:
        """Takes in the answers that have come, and starts the next read. A failure is stored in `error`."""
        if self.error:
            return
        try:
            if self.peer and self._fork_count != host.js.forks():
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
                self.at_eof, self._receiving = not data, None
            if self.handle is not None and not (self._receiving or self.at_eof or len(self.received) > MAX_SEND_BYTES):
                self._receiving = self.send_request("receive")
                self._receiving.is_answered()
        except OSError as error:
            self.error = names.translate_error(error, self.peer[0] if self.peer and self.handle is None else None)


class PairEndpoint(Endpoint):
    """One end of a `socketpair`. Both ends are in this interpreter, so they survive a rollback or a restore."""

    def __init__(self, other: PairEndpoint | None = None) -> None:
        super().__init__()
        self.peer = self.address = ("127.0.0.1", 0)
        # The fibers that wait for either end.
        self._waiters: set[int] = other._waiters if other else set()
        self._other: weakref.ref[PairEndpoint] = weakref.ref(other or self)
        if other:
            other._other = weakref.ref(self)

    def _wake(self) -> None:
        fibers.wake(list(self._waiters))
        self._waiters.clear()

    def send(self, data: bytes) -> None:
        if (other := self._other()) is None or other.error or other.at_eof:
            raise OSError(errno.EPIPE, "Broken pipe")
        other.received += data
        self._wake()

    def shut_down(self) -> None:
        if other := self._other():
            other.at_eof = True
        self._wake()

    def is_readable(self) -> bool:
        if not (self.received or self.at_eof or self.error):
            self._waiters.add(fibers.current)
            return False
        return True

    def is_writable(self) -> bool:
        if (other := self._other()) and not other.error and len(other.received) > MAX_SEND_BYTES:
            self._waiters.add(fibers.current)
            return False
        return True

    def on_data_read(self) -> None:
        self._wake()

    def close(self) -> None:
        super().close()
        self.shut_down()


class BoundPort(Endpoint):
    """A bound port on the session's private loopback.

    In a forked or restored session the port is bound again, so that a thread which serves on it can go on.
    """

    def __init__(self, name: str, port: int) -> None:
        super().__init__()
        self.is_listening = False
        self._accepting: broker.PendingRequest | None = None
        names.expect_servers()
        while self.handle is None:
            self.address = name, port or random_port()
            try:
                self._bind()
            except OSError as error:
                if port or error.errno != errno.EADDRINUSE:
                    raise

    def _bind(self) -> None:
        self._fork_count, self._accepting, self.handle = host.js.forks(), None, None
        self.handle = broker.request({"bind": {"port": self.address[1]}})[0]
        if self.is_listening:
            self.listen()

    def send_request(self, action: str, data: bytes = b"") -> broker.PendingRequest:
        return broker.PendingRequest({"listener": {"handle": self.handle, "action": action}})

    def listen(self) -> None:
        self.is_listening = True
        self.send_request("listen")

    def is_readable(self) -> bool:
        if self.error or not self.is_listening:
            return True
        if self._fork_count != host.js.forks():
            self._bind()
        self._accepting = self._accepting or self.send_request("accept")
        return self._accepting.is_answered()

    def accept(self) -> Endpoint:
        """Returns the next incoming connection. Call this only after `is_readable` has returned true."""
        if self.error or not self._accepting:
            raise self.error or OSError(errno.EINVAL, "Invalid argument")
        accepting, self._accepting, endpoint = self._accepting, None, Endpoint()
        endpoint.handle, port = accepting.result()[0]
        endpoint.peer, endpoint.address = ("127.0.0.1", port), ("127.0.0.1", self.address[1])
        return endpoint

    def close(self) -> None:
        if accepting := self._accepting:
            _abandoned_connections.append(accepting)
        self._accepting = None
        super().close()
        close_abandoned()


# Connect and accept requests whose sockets were closed first. Any connection that they yield must be closed too.
_abandoned_connections: list[broker.PendingRequest] = []


def close_abandoned() -> None:
    """Closes the connections that have been made for `_abandoned_connections`."""
    for request in [pending for pending in _abandoned_connections if pending.is_answered()]:
        _abandoned_connections.remove(request)
        try:
            # The answer to an accept is [handle, port], and the answer to a connect is the handle.
            handle = answer[0] if isinstance(answer := request.result()[0], list) else answer
            broker.PendingRequest({"socket": {"handle": handle, "action": "close"}})
        except OSError:
            continue


def readiness(descriptor: int, wanted: int) -> int:
    """Returns which of the selector events `wanted` are ready on a socket's or a file's descriptor.

    If none is ready, the calling fiber is woken when that may have changed.
    """
    endpoint, ready = by_descriptor.get(descriptor), 0
    if wanted & selectors.EVENT_READ and (
        endpoint.is_readable() if endpoint else host.js.isStreamReady(descriptor, "read", fibers.current)
    ):
        ready |= selectors.EVENT_READ
    if wanted & selectors.EVENT_WRITE and (
        endpoint.is_writable() if endpoint else host.js.isStreamReady(descriptor, "write", fibers.current)
    ):
        ready |= selectors.EVENT_WRITE
    return ready
