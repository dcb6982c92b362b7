"""The built-in `mcp`: tools of other MCP servers, which the server calls for us (src/broker/inner)."""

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


def _ask(message: object, blob: bytes = b"") -> Any:
    try:
        return json.loads(broker.request(message, blob)[1])
    except OSError as error:
        raise RuntimeError(error.strerror) from None


def _listings(server: str | None) -> list[dict[str, Any]]:
    listings: list[dict[str, Any]] = _ask({"tools": {"server": server}})
    return listings


async def _ask_aside(message: object, blob: bytes) -> Any:
    """Waits on a fiber of its own. The default executor would let only a few calls run side by side."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def wait() -> None:
        settle: Any = future.set_result
        try:
            outcome = _ask(message, blob)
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


def _unpack(result: dict[str, Any]) -> Any:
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


class Tool:
    def __init__(self, server: str, name: str, listed: dict[str, Any] | None = None) -> None:
        self._server, self._name, self._listed = server, name, listed

    async def __call__(self, arguments: dict[str, Any] | None = None, /, **more: Any) -> Any:
        blob = json.dumps({**(arguments or {}), **more}, allow_nan=False).encode()
        return _unpack(await _ask_aside({"call_tool": {"server": self._server, "tool": self._name}}, blob))

    def _listing(self) -> dict[str, Any]:
        found = self._listed or next((t._listed for t in Server(self._server) if t._name == self._name), None)
        if found is None:
            raise RuntimeError(f"the MCP server {self._server!r} has no tool {self._name!r}")
        return found

    def _signature(self) -> str:
        access = f".{self._name}" if self._name.isidentifier() else f"[{json.dumps(self._name)}]"
        arguments = ", ".join(self._listing()["inputSchema"].get("properties", {}))
        return f"await mcp[{json.dumps(self._server)}]{access}({arguments})"

    def _summary(self) -> str:
        return f"{self._signature()}: {(self._listing().get('description') or '').strip().partition('\n')[0][:160]}"

    def __repr__(self) -> str:
        listing = self._listing()
        schema = json.dumps(listing["inputSchema"])
        return f"{self._signature()}\n{listing.get('description') or ''}\nArguments: {schema}\n"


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
        [listing] = _listings(self._name)
        if listing["error"]:
            raise RuntimeError(listing["error"])
        return (Tool(self._name, tool["name"], tool) for tool in listing["tools"])

    def __repr__(self) -> str:
        return "\n".join(tool._summary() for tool in self)


class Servers:
    def __getitem__(self, name: str) -> Server:
        return Server(name)

    def __getattr__(self, name: str) -> Server:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return (listing["name"] for listing in _listings(None))

    def search(self, words: str, limit: int = 10) -> list[Tool]:
        """The tools whose names and descriptions hold the most of these words."""
        scored = []
        for listing in _listings(None):
            for tool in listing["tools"]:
                name, text = f"{listing['name']} {tool['name']}".lower(), (tool.get("description") or "").lower()
                if score := sum(2 * (word in name) + (word in text) for word in words.lower().split()):
                    scored.append((score, Tool(listing["name"], tool["name"], tool)))
        return [tool for _, tool in sorted(scored, key=lambda pair: -pair[0])[:limit]]

    def __repr__(self) -> str:
        lines = [listing["error"] or repr(self[listing["name"]]) for listing in _listings(None)]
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
