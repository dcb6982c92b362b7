"""Web servers and a proxy on loopback, for the code under test to reach."""

import contextlib
import gzip
import http.server
import json
import select
import socket
import ssl
import subprocess
import threading
from urllib.parse import parse_qs, urlsplit

BINARY_BODY = bytes(range(256)) * 8192
PAGES = {
    "/": b"<ul><li><a href='/a'>first</a><li><a href='/b'>second</a></ul>",
    "/a": b"<h1>Alpha</h1>",
    "/b": "<h1>東京</h1>".encode(),
    "/table.csv": b"k,v\na,1\na,2\n",
    "/binary": BINARY_BODY,
}


def make_certificates(folder):
    """A private authority, and a certificate from it for localhost. Returns the authority's file and a context."""

    def openssl(*arguments):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subprocess.run(["openssl", "req", "-x509", *key, *arguments], cwd=folder, check=True, capture_output=True)

    openssl("-subj", "/CN=test authority", "-keyout", "ca.key", "-out", "ca.pem")
    extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    openssl(
        "-subj", "/CN=localhost", "-CA", "ca.pem", "-CAkey", "ca.key", "-keyout", "key", "-out", "cert", *extensions
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    return folder / "ca.pem", context


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def setup(self):
        self.server.connections += 1
        super().setup()

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "text/html; charset=utf-8", "Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.seen.append(self.headers)
        url = urlsplit(self.path)
        match url.path:
            case "/redirect":
                self.answer(b"", 302, Location=parse_qs(url.query)["to"][0])
            case "/gzip":
                self.answer(gzip.compress(b"squeezed"), Content_Encoding="gzip")
            case "/login":
                self.answer(b"", Set_Cookie="user=ann")
            case "/whoami":
                self.answer(self.headers.get("Cookie", "").encode())
            case "/unannounced":
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nto the end")
                self.close_connection = True
            case "/upgrade":
                self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
                self.wfile.write(self.rfile.readline().upper())
            case "/stall":
                self.server.stopping.wait()
            case "/meet":
                self.server.meeting.wait(60)
                self.answer(b"met")
            case "/stream":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
                self.server.stopping.wait()
            case path:
                self.answer(*([self.server.pages[path]] if path in self.server.pages else [b"gone", 404]))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(json.dumps({"length": len(body), "start": body[:20].decode("latin-1")}).encode())

    def do_CONNECT(self):
        """As a proxy, it sends every tunnel to the test's own site."""
        self.server.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {self.connection: upstream, upstream: self.connection}
            while data := (source := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[source].sendall(data)
        self.close_connection = True


class Site(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients hang up on purpose."""


@contextlib.contextmanager
def site(context=None):
    server = Site(("127.0.0.1", 0), Handler)
    server.pages, server.connections, server.tunnels, server.seen = dict(PAGES), 0, [], []
    server.stopping, server.meeting = threading.Event(), threading.Barrier(10)
    server.port = server.server_address[1]
    server.url = f"{'https' if context else 'http'}://localhost:{server.port}"
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield server
    finally:
        server.stopping.set()
        server.shutdown()
        server.server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
