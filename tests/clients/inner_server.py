"""An MCP server for code in the sandbox to call. With a port for its argument it serves streamable HTTP."""

import asyncio
import base64
import json
import os
import sys

from mcp.server.fastmcp import Context, FastMCP, Image

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
server = FastMCP("inner", log_level="ERROR", port=int(sys.argv[1]) if sys.argv[1:] else 0)
meeting = asyncio.Barrier(20)


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two whole numbers."""
    return a + b


@server.tool(name="echo-text", structured_output=False)
def echo(text: str):
    """Says it back."""
    return text


@server.tool(structured_output=False)
def about(context: Context):
    headers = getattr(context.request_context.request, "headers", {})
    return json.dumps(
        {
            "pid": os.getpid(),
            "keyed": "s3cret" in (os.environ.get("KEY"), headers.get("x-key")),
            "token": "MCP_AUTH_TOKEN" in os.environ,
        }
    )


@server.tool(structured_output=False)
def picture():
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool()
async def meet() -> int:
    return await meeting.wait()


@server.tool()
async def fail(how: str) -> None:
    if how == "die":
        os._exit(1)
    if how == "hang":
        await asyncio.sleep(999)
    raise ValueError("no good")


server.run("streamable-http" if sys.argv[1:] else "stdio")
