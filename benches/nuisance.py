"""A client that does all that once locked others out. benches/soak.py runs it beside the others, as another owner."""

import contextlib
import json
from collections.abc import Callable, Iterator

from harness import Server, request
from harness.clients import begin, events

TOKEN = "nuisance"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
LEAK = "files = []\nwhile True: files.append(open('/mnt/data/leak', 'a'))"

abandoned: list[dict[str, str]] = []


def tool_call(number: int, tool: str, **arguments: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def run(server: Server, code: str, session: str) -> None:
    request(server.port, "POST", "/mcp", tool_call(1, "run_python", code=code, session=session), HEADERS)


@contextlib.contextmanager
def sessions(server: Server, names: str) -> Iterator[str]:
    yield names
    for name in names:
        request(server.port, "POST", "/mcp", tool_call(1, "manage_session", action="close", session=name), HEADERS)


def abandon_sessions(server: Server) -> None:
    """They stay until the soak is over, and `tidy_up` ends them."""
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
    for _ in range(20):
        initialize = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": greeting}
        connection = {
            "Mcp-Session-Id": request(server.port, "POST", "/mcp", initialize, HEADERS).headers["Mcp-Session-Id"]
        }
        abandoned.append(connection)
        request(server.port, "POST", "/mcp", tool_call(1, "run_python", code="1"), HEADERS | connection)


def tidy_up(server: Server) -> None:
    for connection in abandoned:
        request(server.port, "DELETE", "/mcp", headers=HEADERS | connection)


def send_many_values(server: Server) -> None:
    body = json.dumps(tool_call(1, "run_python", code="1", more="HERE")).replace('"HERE"', f"[{'0,' * 7_500_000}0]")
    request(server.port, "POST", "/mcp", body.encode(), HEADERS)


def stop_reading(server: Server) -> None:
    with sessions(server, "w"):
        run(server, "open('/mnt/data/big', 'wb').write(bytes(700_000))", "w")
    with contextlib.closing(begin(server.port, "GET", "/sse", headers=HEADERS)) as connection:
        stream = events(connection.getresponse())
        endpoint = next(stream)
        for number in range(900):
            message = tool_call(number, "read_file", path="/mnt/data/big", encoding="base64")
            request(server.port, "POST", endpoint, message, HEADERS)


def leak_files(server: Server) -> None:
    with sessions(server, "abc") as names:
        for name in names:
            run(server, LEAK, name)


def fill_memory(server: Server) -> None:
    with sessions(server, "def") as names:
        for name in names:
            run(server, "x = [bytearray(b'x') * 10**7 for _ in range(80)]", name)


DEEDS: list[Callable[[Server], None]] = [abandon_sessions, send_many_values, stop_reading, leak_files, fill_memory]
