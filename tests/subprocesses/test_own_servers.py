"""Servers run on a loopback of the session's own, with the network off."""

import socket

import psutil
import pytest
from harness.native import differences

CASES = """
import asyncio, errno, http.server, json, select, socket, socketserver, subprocess, sys, threading, time, urllib.request
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
def failure(work):
    try: return work()
    except OSError as error: return type(error).__name__, errno.errorcode.get(error.errno)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers['Content-Length']))
        self.send_response(200); self.end_headers(); self.wfile.write(body * 2)
    def log_message(self, *_): pass

def with_http(kind):
    with kind(('', 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        urls = [f'http://{name}:{server.server_port}' for name in ('localhost', '127.0.0.1')]
        sizes = [len(get(url, b'x' * 10**6).read()) for url in urls]
        server.shutdown()
        return sizes

async def with_asyncio():
    async def shout(reader, writer):
        writer.write((await reader.read()).upper()); await writer.drain(); writer.close()
    async def ask(word):
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(word * 200_000); writer.write_eof()
        answer = await reader.read(); writer.close()
        return len(answer), answer[:2].decode()
    async with await asyncio.start_server(shout, '127.0.0.1', 0) as server:
        return await asyncio.gather(*map(ask, [b'a', b'bc', b'd']))

def plain():
    with socket.socket() as listener:
        listener.bind(('localhost', 0)); address = listener.getsockname()
        seen = [address[0], failure(lambda: socket.create_connection(address)), failure(listener.accept)]
        seen += [failure(lambda: listener.bind(address))]
        listener.listen(); listener.settimeout(0.05)
        seen += [failure(listener.accept), failure(lambda: socket.create_server(address))]
        seen += [failure(lambda: socket.socket().bind(('192.0.2.1', 0)))]
        with socket.create_connection(address) as near:
            listener.settimeout(30); far, peer = listener.accept()
            near.sendall(b'hi')
            seen += [peer == near.getsockname(), far.getsockname() == near.getpeername(), far.recv(9).decode()]
            far.close(); seen.append(len(near.recv(9)))
    seen.append(failure(lambda: socket.create_connection(address)))
    return seen

def pair():
    a, b = socket.socketpair()
    seen = [select.select([b], [], [], 0)[0] == []]
    threading.Thread(target=lambda: (a.sendall(b'x' * 3_000_000), a.shutdown(socket.SHUT_WR))).start()
    seen.append(len(b.makefile('rb').read()))
    b.send(b'back'); seen.append(a.recv(9).decode()); a.setblocking(False); seen.append(failure(lambda: a.recv(1))[0])
    a.close()
    return seen, failure(lambda: b.send(b'x'))

def in_a_child():
    with socket.create_server(('127.0.0.1', 0)) as probe: port = probe.getsockname()[1]
    open('page', 'w').write('served')
    words = [sys.executable, '-m', 'http.server', str(port), '-b', '127.0.0.1']
    with subprocess.Popen(words, stdout=-3, stderr=-3) as child:
        try:
            while True:
                try: socket.create_connection(('127.0.0.1', port)).close(); break
                except ConnectionRefusedError: time.sleep(0.05)
            return get(f'http://127.0.0.1:{port}/page').read().decode()
        finally: child.terminate()

result = {
    'http': [with_http(http.server.HTTPServer), with_http(http.server.ThreadingHTTPServer)],
    'asyncio': asyncio.run(with_asyncio()), 'plain': plain(), 'pair': pair(), 'child': in_a_child(),
}
"""
SERVE = """
import http.server, threading, urllib.request
server = http.server.ThreadingHTTPServer(('0.0.0.0', PORT), http.server.SimpleHTTPRequestHandler)
server.RequestHandlerClass.log_message = lambda *_: None
threading.Thread(target=server.serve_forever).start()
"""
GET = "import urllib.request; urllib.request.urlopen('http://localhost:PORT').status"
APPS = {
    "bottle": "import bottle\nbottle.get('/')(lambda: 'hi')\nrun = lambda: bottle.run(port=8000)",
    "uvicorn": """import uvicorn
async def app(scope, receive, send):
    await send({'type': 'http.response.start', 'status': 200})
    await send({'type': 'http.response.body', 'body': b'hi'})
run = lambda: uvicorn.run(app, port=8000, lifespan='off')""",
}


def test_sockets_behave_as_on_a_desktop(client, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert differences(client, CASES) == {}


def test_no_host_port_is_opened_and_no_other_session_connects(serve):
    # The host has this port, and the session can have it too.
    with socket.create_server(("127.0.0.1", 0)) as hosts:
        port, server = str(hosts.getsockname()[1]), serve()
        server.stdio.ok(SERVE.replace("PORT", port))
        assert server.stdio.ok(GET.replace("PORT", port)) == "200"
        assert "the network is off" in server.stdio.run(GET.replace("PORT", port), session="other")
        assert [
            process.net_connections()
            for process in [psutil.Process(server.process.pid), *server.children()]
            if process.is_running() and process.net_connections()
        ] == []
        hosts.setblocking(False)
        with pytest.raises(BlockingIOError):
            hosts.accept()


def test_a_server_goes_on_after_a_rollback(client):
    client.ok(SERVE.replace("PORT", "8000"))
    assert "undone" in client.run("import os; os.abort()")
    assert client.ok("import time; time.sleep(0.6); " + GET.replace("PORT", "8000")) == "200"


@pytest.mark.parametrize("package", APPS)
def test_a_web_app(client, package):
    ask = """
import requests, threading, time
threading.Thread(target=run, daemon=True).start()
while True:
    try: answer = requests.get('http://127.0.0.1:8000').text; break
    except requests.ConnectionError: time.sleep(0.05)
print('answer:', answer)"""
    assert "answer: hi" in client.ok(APPS[package] + ask, packages=[package], timeout_ms=200_000)


def test_ports_and_connections_are_bounded(client):
    fill = (
        "import socket\nkept = []\ntry:\n    while True: kept.append({})\n"
        "except OSError as error: print(len(kept), error.strerror)"
    )
    assert client.ok(fill.format("socket.create_server(('', 0))")).startswith("64 a session may have 64 ports bound")
    client.ok("first = kept[0]")
    assert client.ok(fill.format("socket.create_connection(first.getsockname())")).startswith(
        "256 a session may have 256"
    )
