"""The built-ins `mcp`, `invoke` and `help`, with which the user's code calls the tools of other MCP servers.

This server makes the calls on the code's behalf (src/broker/mcp/).
"""

import _thread
import asyncio
import base64
import builtins
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from . import broker


def _request(message: object, blob: bytes = b"") -> Any:
    """Sends a request to the server and returns the answer's JSON body. Raises `RuntimeError` on failure."""
    try:
        return json.loads(broker.request(message, blob)[1])
    except OSError as error:
        raise RuntimeError(error.strerror) from None


def _server_listings(server: str | None) -> list[dict[str, Any]]:
    """Returns the "name", "tools" and "error" of one MCP server, or of each server if `server` is `None`."""
    listings: list[dict[str, Any]] = _request({"tools": {"server": server}})
    return listings


async def _request_async(message: object, blob: bytes) -> Any:
    """Runs `_request` on a new thread. The default executor would let only a few calls run side by side."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def wait() -> None:
        settle: Any = future.set_result
        try:
            outcome = _request(message, blob)
        except Exception as error:
            settle, outcome = future.set_exception, error
        if not loop.is_closed():
            loop.call_soon_threadsafe(lambda: future.done() or settle(outcome))

    _thread.start_new_thread(wait, ())
    return await future


class Media(bytes):
    """A picture or audio from a tool. `display` shows a picture."""

    mime_type: str

    def _repr_png_(self) -> bytes | None:
        return bytes(self) if self.mime_type.startswith("image/") else None

    def __repr__(self) -> str:
        return f"<{self.mime_type}, {len(self)} bytes>"


def _to_python_value(result: dict[str, Any]) -> Any:
    """Converts a tool's result to what the call returns. Raises `RuntimeError` if the tool failed.

    The value is the structured content if there is any, else a lone text parsed as JSON, else a dict of text and media.
    """
    blocks = result.get("content", [])
    texts = [
        text for block in blocks if (text := block.get("resource", block).get("text", block.get("uri"))) is not None
    ]
    if result.get("isError"):
        raise RuntimeError("\n".join(texts) or "the tool failed")
    media: dict[str, list[Media]] = {}
    for block in blocks:
        body = block.get("resource", block)
        if encoded := body.get("data") or body.get("blob"):
            item = Media(base64.b64decode(encoded))
            item.mime_type = body.get("mimeType") or "application/octet-stream"
            media.setdefault({"image": "images", "audio": "audio"}.get(block["type"], "files"), []).append(item)
    if (structured := result.get("structuredContent")) is not None:
        return media | structured if isinstance(structured, dict) else structured
    if len(blocks) == len(texts) == 1:
        with contextlib.suppress(ValueError):
            return json.loads(texts[0])
    return {"text": "\n".join(texts), **media}


# `mcp.server.tool`: awaiting a call of this object calls the tool.
class Tool:
    def __init__(self, server: str, name: str, definition: dict[str, Any] | None = None) -> None:
        self._server, self._name, self._known_definition = server, name, definition

    async def __call__(self, arguments: dict[str, Any] | None = None, /, **keywords: Any) -> Any:
        blob = json.dumps({**(arguments or {}), **keywords}, allow_nan=False).encode()
        return _to_python_value(await _request_async({"call_tool": {"server": self._server, "tool": self._name}}, blob))

    def _definition(self) -> dict[str, Any]:
        """Returns the tool's entry in its server's list of tools, with the description and the input schema."""
        found = self._known_definition or next(
            (t._known_definition for t in Server(self._server) if t._name == self._name), None
        )
        if found is None:
            raise RuntimeError(f"the MCP server {self._server!r} has no tool {self._name!r}")
        return found

    def _signature(self) -> str:
        access = f".{self._name}" if self._name.isidentifier() else f"[{json.dumps(self._name)}]"
        arguments = ", ".join(self._definition()["inputSchema"].get("properties", {}))
        return f"await mcp[{json.dumps(self._server)}]{access}({arguments})"

    def _summary(self) -> str:
        return f"{self._signature()}: {(self._definition().get('description') or '').strip().partition('\n')[0][:160]}"

    def __repr__(self) -> str:
        definition = self._definition()
        schema = json.dumps(definition["inputSchema"])
        return f"{self._signature()}\n{definition.get('description') or ''}\nArguments: {schema}\n"


# `mcp.server`: each attribute or item is a tool.
class Server:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, tool: str) -> Tool:
        return Tool(self._name, tool)

    def __getattr__(self, tool: str) -> Tool:
        if tool.startswith("_"):
            raise AttributeError(tool)
        return self[tool]

    def __iter__(self) -> Iterator[Tool]:
        [listing] = _server_listings(self._name)
        if listing["error"]:
            raise RuntimeError(listing["error"])
        return (Tool(self._name, tool["name"], tool) for tool in listing["tools"])

    def __repr__(self) -> str:
        return "\n".join(tool._summary() for tool in self)


# `mcp`: each attribute or item is an MCP server.
class Servers:
    def __getitem__(self, name: str) -> Server:
        return Server(name)

    def __getattr__(self, name: str) -> Server:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return (listing["name"] for listing in _server_listings(None))

    def search(self, words: str, limit: int = 10) -> list[Tool]:
        """The tools whose names and descriptions hold the most of these words."""
        scored = []
        for listing in _server_listings(None):
            for tool in listing["tools"]:
                name, text = f"{listing['name']} {tool['name']}".lower(), (tool.get("description") or "").lower()
                if score := sum(2 * (word in name) + (word in text) for word in words.lower().split()):
                    scored.append((score, Tool(listing["name"], tool["name"], tool)))
        return [tool for _, tool in sorted(scored, key=lambda pair: -pair[0])[:limit]]

    def __repr__(self) -> str:
        lines = [listing["error"] or repr(self[listing["name"]]) for listing in _server_listings(None)]
        return "\n".join(lines) or "No MCP servers: start this one with --mcp or --mcp-config."


async def invoke(name: str, /, **arguments: Any) -> Any:
    """Calls a tool by Eryx's name for it: `mcp.server.tool`, or `mcp["server"].tool`."""
    match = re.fullmatch(r'mcp\["(.+)"\]\.(.+)', name) or re.fullmatch(r"mcp\.([^.]+)\.(.+)", name)
    if not match:
        raise RuntimeError(f"there is no tool {name!r}; a name has the form 'mcp.server.tool'")
    return await Tool(match[1], match[2])(arguments)


def install() -> None:
    mcp, python_help = Servers(), builtins.help

    def help(subject: object = mcp) -> None:
        """Describes an object, or with no argument, the tools of other MCP servers."""
        if isinstance(subject, Servers | Server | Tool):
            print(repr(subject))
        else:
            python_help(subject)

    vars(builtins).update(mcp=mcp, help=help, invoke=invoke)
