"""Makes Pyodide's stub of the `ssl` module work for TLS clients, using rustls (src/guest/tls.rs).

Pyodide has no OpenSSL. The public classes here replace the classes of the same names in `ssl`.
"""

import functools
import itertools
import os
import ssl
from collections.abc import Buffer, Callable
from typing import Any

from pyodide.ffi import to_js

from .. import broker, host
from .links import Endpoint
from .sockets import Socket

_ids = itertools.count()


@functools.cache
def _host_certificates() -> bytes:
    """Returns the root certificates that the server's machine trusts."""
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
        self._incoming, self._outgoing, self._plaintext = incoming, outgoing, MemoryBIO()
        self._handshaking, self._ended = True, False
        verify = context.verify_mode != ssl.CERT_NONE
        trusted = _host_certificates() if verify and context._trusts_host_roots else b""
        # For a host of a --secret, the server relays the connection and checks the host's certificate itself. This
        # client then sees the relay's certificate.
        relay_certificate = broker.request("relay_certificate")[1] if verify else b""
        self._call_rustls(
            "open",
            relay_certificate + trusted + context._trusted_pem.encode(),
            name=self.server_hostname,
            verify=verify,
            check_name=context.check_hostname,
            alpn=context._alpn,
            identity=context._identity,
        )
        self.write(b"")

    def __del__(self) -> None:
        self._call_rustls("forget")

    def _call_rustls(self, step: str, data: bytes = b"", **fields: object) -> tuple[dict[str, Any], bytes]:
        """Runs one step of this connection in rustls, and returns the new state and the output bytes."""
        outcome = host.js.tls(self._id, to_js({"step": step, **fields}), to_js(data))
        state = outcome.state.to_py()
        if state.get("certificate"):
            raise ssl.SSLCertVerificationError(f"[SSL: CERTIFICATE_VERIFY_FAILED] {state['error']}")
        if "error" in state:
            raise ssl.SSLError(ssl.SSL_ERROR_SSL, state["error"])
        return state, outcome.bytes.to_bytes()

    def _process_incoming(self, ready: Callable[[], object]) -> None:
        """Decrypts the records that have arrived. Raises `SSLWantReadError` or `SSLEOFError` unless `ready()`."""
        if self._incoming.pending and not self._ended:
            state, plain = self._call_rustls("receive", self._incoming.read())
            self._handshaking, self._ended = state["handshaking"], state["ended"]
            self._plaintext.write(plain)
            if state["due"]:
                self.write(b"")
        if not ready():
            if self._incoming.eof or self._ended:
                raise ssl.SSLEOFError(ssl.SSL_ERROR_EOF, "EOF occurred in violation of protocol")
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "The operation did not complete (read)")

    def do_handshake(self) -> None:
        self._process_incoming(lambda: not self._handshaking)

    def read(self, size: int = 1024, buffer: Buffer | None = None) -> Any:
        if not self._plaintext.pending:
            self._process_incoming(lambda: self._plaintext.pending or self._ended)
        if buffer is None:
            return self._plaintext.read(size)
        view = memoryview(buffer).cast("B")
        data = self._plaintext.read(min(size, len(view)) if size > 0 else len(view))
        view[: len(data)] = data
        return len(data)

    def write(self, data: Buffer) -> int:
        self._outgoing.write(self._call_rustls("send", bytes(data))[1])
        return memoryview(data).nbytes

    def unwrap(self) -> None:
        self._outgoing.write(self._call_rustls("shut_down")[1])

    def pending(self) -> int:
        return self._plaintext.pending

    def getpeercert(self, binary_form: bool = False) -> Any:
        """Returns the peer's certificate. The decoded form holds only the DNS names."""
        state, certificate = self._call_rustls("describe")
        if binary_form:
            return certificate
        names = tuple(("DNS", name) for name in state["names"])
        return {} if self.context.verify_mode == ssl.CERT_NONE else {"subjectAltName": names}

    def selected_alpn_protocol(self) -> Any:
        return self._call_rustls("describe")[0]["alpn"] or None

    def version(self) -> Any:
        return self._call_rustls("describe")[0]["version"].replace("_", ".") or None

    def cipher(self) -> Any:
        name = self._call_rustls("describe")[0]["cipher"]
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
        self._endpoint, sock._endpoint, self.timeout = sock._endpoint, Endpoint(), sock.timeout
        self._handshake_on_connect, self._suppress_ragged_eofs = do_handshake_on_connect, suppress_ragged_eofs
        if self._endpoint.peer and self._handshake_on_connect:
            self.do_handshake()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_sslobj"), name)

    def _run_with_socket_io(self, operation: Callable[[], Any]) -> Any:
        """Retries `operation`, exchanging records over the socket each time that the operation needs more input."""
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
        if self._handshake_on_connect:
            self.do_handshake()

    def do_handshake(self, block: bool = False) -> None:
        self._run_with_socket_io(self._sslobj.do_handshake)
        super().sendall(self._outgoing.read())

    def recv(self, size: int = 1024, flags: int = 0) -> bytes:
        try:
            data: bytes = self._run_with_socket_io(lambda: self._sslobj.read(size))
        except ssl.SSLEOFError:
            if not self._suppress_ragged_eofs:
                raise
            return b""
        return data

    def send(self, data: Buffer, flags: int = 0) -> int:
        self.sendall(data)
        return memoryview(data).nbytes

    def sendall(self, data: Buffer, flags: int = 0) -> None:
        self._run_with_socket_io(self._sslobj.do_handshake)
        self._sslobj.write(data)
        super().sendall(self._outgoing.read())

    read, write = recv, send


class _SSLContextMembers:
    """The members that `install` copies onto `ssl.SSLContext`."""

    _trusts_host_roots, _trusted_pem, _identity = False, "", None
    _alpn: tuple[str, ...] = ()

    def wrap_socket(self, *args: Any, **options: Any) -> SSLSocket:
        return SSLSocket(self, *args, **options)

    def wrap_bio(self, *args: Any, **options: Any) -> SSLObject:
        return SSLObject(self, *args, **options)

    def set_alpn_protocols(self, protocols: list[str]) -> None:
        self._alpn = tuple(protocols)

    def load_default_certs(self, purpose: object = None) -> None:
        self._trusts_host_roots = True

    set_default_verify_paths = load_default_certs

    def load_verify_locations(self, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        # Libraries pass certifi's bundle to mean the usual roots. The host's roots also include a company's own.
        self._trusts_host_roots |= str(cafile).endswith("/certifi/cacert.pem")
        if cafile:
            self._trusted_pem += _read_pem(cafile)
        if capath:
            self._trusted_pem += "".join(_read_pem(entry.path) for entry in os.scandir(capath))
        if cadata:
            self._trusted_pem += cadata + "\n" if isinstance(cadata, str) else ssl.DER_cert_to_PEM_cert(bytes(cadata))

    def load_cert_chain(self, certfile: Any, keyfile: Any = None, password: object = None) -> None:
        vars(self)["_identity"] = _read_pem(certfile) + (_read_pem(keyfile) if keyfile else "")


def _read_pem(path: Any) -> str:
    with open(path, encoding="ascii", errors="ignore") as file:
        return file.read() + "\n"


def install() -> None:
    vars(ssl).update(MemoryBIO=MemoryBIO, SSLObject=SSLObject, SSLSocket=SSLSocket)
    # Without HAS_NEVER_CHECK_COMMON_NAME, urllib3 would check the host's name by itself.
    vars(ssl).update(HAS_TLSv1_3=True, HAS_NEVER_CHECK_COMMON_NAME=True)
    for name, member in vars(_SSLContextMembers).items():
        if not name.startswith("__"):
            setattr(ssl.SSLContext, name, member)
