"""Makes Pyodide's hollow `ssl` module work for clients, on rustls (src/guest/tls.rs)."""

import functools
import itertools
import os
import ssl
from collections.abc import Buffer, Callable
from typing import Any

from pyodide.ffi import to_js

from .. import broker, host
from .links import Link
from .sockets import Socket

_ids = itertools.count()


@functools.cache
def _host_certificates() -> bytes:
    return broker.request("certificates")[1]


class MemoryBIO:
    def __init__(self) -> None:
        self._data, self._ended = bytearray(), False

    @property
    def pending(self) -> int:
        return len(self._data)

    @property
    def eof(self) -> bool:
        return self._ended and not self._data

    def read(self, size: int = -1) -> bytes:
        data = bytes(self._data if size < 0 else self._data[:size])
        del self._data[: len(data)]
        return data

    def write(self, data: Buffer) -> int:
        self._data += memoryview(data)
        return memoryview(data).nbytes

    def write_eof(self) -> None:
        self._ended = True


class SSLObject:
    server_side, session, session_reused = False, None, False

    def __init__(
        self,
        context: Any,
        incoming: MemoryBIO,
        outgoing: MemoryBIO,
        server_side: bool = False,
        server_hostname: Any = None,
        session: object = None,
    ) -> None:
        self._id = next(_ids)
        if server_side:
            raise ssl.SSLError("this sandbox has TLS clients only")
        if context.check_hostname and not server_hostname:
            raise ValueError("check_hostname requires server_hostname")
        self.context, self.server_hostname = context, context._encode_hostname(server_hostname)
        self._incoming, self._outgoing, self._plain = incoming, outgoing, MemoryBIO()
        self._handshaking, self._ended = True, False
        verify = context.verify_mode != ssl.CERT_NONE
        trusted = _host_certificates() if verify and context._trusts_host else b""
        # It is the server that connects to the hosts of a --secret, and checks their certificates.
        relay = broker.request("relay_certificate")[1] if verify else b""
        self._step(
            "open",
            relay + trusted + context._trusted.encode(),
            name=self.server_hostname,
            verify=verify,
            check_name=context.check_hostname,
            alpn=context._alpn,
            identity=context._identity,
        )
        self.write(b"")

    def __del__(self) -> None:
        self._step("forget")

    def _step(self, step: str, data: bytes = b"", **fields: object) -> tuple[dict[str, Any], bytes]:
        outcome = host.js.tls(self._id, to_js({"step": step, **fields}), to_js(data))
        state = outcome.state.to_py()
        if state.get("certificate"):
            raise ssl.SSLCertVerificationError(f"[SSL: CERTIFICATE_VERIFY_FAILED] {state['error']}")
        if "error" in state:
            raise ssl.SSLError(ssl.SSL_ERROR_SSL, state["error"])
        return state, outcome.bytes.to_bytes()

    def _await(self, ready: Callable[[], object]) -> None:
        if self._incoming.pending and not self._ended:
            state, plain = self._step("receive", self._incoming.read())
            self._handshaking, self._ended = state["handshaking"], state["ended"]
            self._plain.write(plain)
            if state["due"]:
                self.write(b"")
        if not ready():
            if self._incoming.eof or self._ended:
                raise ssl.SSLEOFError(ssl.SSL_ERROR_EOF, "EOF occurred in violation of protocol")
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "The operation did not complete (read)")

    def do_handshake(self) -> None:
        self._await(lambda: not self._handshaking)

    def read(self, size: int = 1024, buffer: Buffer | None = None) -> Any:
        if not self._plain.pending:
            self._await(lambda: self._plain.pending or self._ended)
        if buffer is None:
            return self._plain.read(size)
        view = memoryview(buffer).cast("B")
        data = self._plain.read(min(size, len(view)) if size > 0 else len(view))
        view[: len(data)] = data
        return len(data)

    def write(self, data: Buffer) -> int:
        self._outgoing.write(self._step("send", bytes(data))[1])
        return memoryview(data).nbytes

    def unwrap(self) -> None:
        self._outgoing.write(self._step("shut_down")[1])

    def pending(self) -> int:
        return self._plain.pending

    def getpeercert(self, binary_form: bool = False) -> Any:
        """Of the decoded form, only the DNS names are given."""
        state, certificate = self._step("describe")
        if binary_form:
            return certificate
        names = tuple(("DNS", name) for name in state["names"])
        return {} if self.context.verify_mode == ssl.CERT_NONE else {"subjectAltName": names}

    def selected_alpn_protocol(self) -> Any:
        return self._step("describe")[0]["alpn"] or None

    def version(self) -> Any:
        return self._step("describe")[0]["version"].replace("_", ".") or None

    def cipher(self) -> Any:
        name = self._step("describe")[0]["cipher"]
        return (name, self.version(), 128 if "128" in name else 256) if name else None

    def compression(self, *_: object) -> None:
        return None

    shared_ciphers = get_channel_binding = compression


class SSLSocket(Socket):
    def __init__(
        self,
        context: Any,
        sock: Socket,
        server_side: bool = False,
        do_handshake_on_connect: bool = True,
        suppress_ragged_eofs: bool = True,
        server_hostname: Any = None,
        session: object = None,
    ) -> None:
        super().__init__(sock.family)
        self._incoming, self._outgoing = MemoryBIO(), MemoryBIO()
        self._sslobj = SSLObject(context, self._incoming, self._outgoing, server_side, server_hostname)
        self._link, sock._link, self.timeout = sock._link, Link(), sock.timeout
        self._eager, self._ragged = do_handshake_on_connect, suppress_ragged_eofs
        if self._link.peer and self._eager:
            self.do_handshake()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_sslobj"), name)

    def _drive(self, operation: Callable[[], Any]) -> Any:
        while True:
            try:
                return operation()
            except ssl.SSLWantReadError as want:
                super().sendall(self._outgoing.read())
                try:
                    records = super().recv(1 << 20)
                except BlockingIOError:
                    raise want from None
                self._incoming.write(records) if records else self._incoming.write_eof()

    def connect(self, address: tuple[Any, ...]) -> None:
        super().connect(address)
        if self._eager:
            self.do_handshake()

    def do_handshake(self, block: bool = False) -> None:
        self._drive(self._sslobj.do_handshake)
        super().sendall(self._outgoing.read())

    def recv(self, size: int = 1024, flags: int = 0) -> bytes:
        try:
            data: bytes = self._drive(lambda: self._sslobj.read(size))
        except ssl.SSLEOFError:
            if not self._ragged:
                raise
            return b""
        return data

    def send(self, data: Buffer, flags: int = 0) -> int:
        self.sendall(data)
        return memoryview(data).nbytes

    def sendall(self, data: Buffer, flags: int = 0) -> None:
        self._drive(self._sslobj.do_handshake)
        self._sslobj.write(data)
        super().sendall(self._outgoing.read())

    read, write = recv, send


class _Context:
    """The members that replace `SSLContext`'s."""

    _trusts_host, _trusted, _identity = False, "", None
    _alpn: tuple[str, ...] = ()

    def wrap_socket(self, *args: Any, **options: Any) -> SSLSocket:
        return SSLSocket(self, *args, **options)

    def wrap_bio(self, *args: Any, **options: Any) -> SSLObject:
        return SSLObject(self, *args, **options)

    def set_alpn_protocols(self, protocols: list[str]) -> None:
        self._alpn = tuple(protocols)

    def load_default_certs(self, purpose: object = None) -> None:
        self._trusts_host = True

    set_default_verify_paths = load_default_certs

    def load_verify_locations(self, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        # Libraries pass certifi's bundle to mean the usual roots, and the host's include a company's own.
        self._trusts_host |= str(cafile).endswith("/certifi/cacert.pem")
        if cafile:
            self._trusted += _read(cafile)
        if capath:
            self._trusted += "".join(_read(entry.path) for entry in os.scandir(capath))
        if cadata:
            self._trusted += cadata + "\n" if isinstance(cadata, str) else ssl.DER_cert_to_PEM_cert(bytes(cadata))

    def load_cert_chain(self, certfile: Any, keyfile: Any = None, password: object = None) -> None:
        vars(self)["_identity"] = _read(certfile) + (_read(keyfile) if keyfile else "")


def _read(path: Any) -> str:
    with open(path, encoding="ascii", errors="ignore") as file:
        return file.read() + "\n"


def install() -> None:
    vars(ssl).update(MemoryBIO=MemoryBIO, SSLObject=SSLObject, SSLSocket=SSLSocket)
    # Without the second, urllib3 would check the host's name by itself.
    vars(ssl).update(HAS_TLSv1_3=True, HAS_NEVER_CHECK_COMMON_NAME=True)
    for name, member in vars(_Context).items():
        if not name.startswith("__"):
            setattr(ssl.SSLContext, name, member)
