"""Drives the server with the official Python SDK, 1.x or 2.x, and prints what happened as JSON.

Usage: python_sdk.py stdio|sse|streamable BINARY|URL legacy|newest
"""

import asyncio
import contextlib
import json
import os
import re
import sys

import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


@contextlib.asynccontextmanager
async def connect(kind, target, era):
    transport = {
        "stdio": lambda: stdio_client(mcp.StdioServerParameters(command=target, env=dict(os.environ))),
        "sse": lambda: sse_client(target),
        "streamable": lambda: streamable_http_client(target),
    }[kind]()
    if hasattr(mcp, "Client"):
        async with mcp.Client(transport, mode="legacy" if era == "legacy" else "auto") as client:
            yield client, client.protocol_version
    else:
        async with transport as streams, mcp.ClientSession(*streams[:2]) as client:
            yield client, (await client.initialize()).protocolVersion


async def main():
    async with connect(*sys.argv[1:]) as (client, revision):
        tools = [tool.name for tool in (await client.list_tools()).tools]
        first = await client.call_tool("run_python", {"code": "x = 41"})
        handle = re.search(r"pyh_\w+", first.content[0].text)
        second = await client.call_tool("run_python", {"code": "x + 1", "session": handle and handle[0]})
        print(json.dumps({"revision": revision, "tools": tools, "handle": bool(handle), "sum": second.content[0].text}))


asyncio.run(main())
