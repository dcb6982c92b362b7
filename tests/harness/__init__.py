"""Starts the real binary and talks to it."""

from .clients import Reply, Sse, Stateless, Streamable, request
from .server import BINARY, CACHE, ROOT, TOOLS, Server, command, environment, eventually

__all__ = [
    "BINARY",
    "CACHE",
    "ROOT",
    "TOOLS",
    "Reply",
    "Server",
    "Sse",
    "Stateless",
    "Streamable",
    "command",
    "environment",
    "eventually",
    "request",
]
