"""Lists and calls tools with LlamaIndex's client on each transport, and prints what happened as JSON.

Usage: llama_index_client.py BINARY SSE_URL STREAMABLE_URL
"""

import asyncio
import json
import os
import sys

from llama_index.tools.mcp import BasicMCPClient, McpToolSpec


async def use(client):
    tools = {tool.metadata.name: tool for tool in await McpToolSpec(client).to_tool_list_async()}
    direct = await client.call_tool("run_code", {"code": "print(6 * 7)"})
    # As an agent calls it: through a model made from the schema.
    wrapped = await tools["execute_python"].acall(code="6 * 7")
    return {"tools": list(tools), "direct": direct.content[0].text, "wrapped": wrapped.raw_output.content[0].text}


async def main():
    binary, sse, streamable = sys.argv[1:]
    clients = {
        "stdio": BasicMCPClient(binary, args=["--tools", "all"], env=dict(os.environ), timeout=240),
        "sse": BasicMCPClient(sse, timeout=240),
        "streamable": BasicMCPClient(streamable, timeout=240),
    }
    print(json.dumps({name: await use(client) for name, client in clients.items()}))


asyncio.run(main())
