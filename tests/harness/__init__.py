"""Starts the real binary and talks to it."""

from .clients import Reply, Sse, Stateless, Streamable, request
from .server import BINARY, CACHE, ROOT, TARGET, TOOLS, Server, command, environment, eventually, has_ended

__all__ = [
    "BINARY",
    "CACHE",
    "ROOT",
    "TARGET",
    "TOOLS",
    "Reply",
    "Server",
    "Sse",
    "Stateless",
    "Streamable",
    "command",
    "environment",
    "eventually",
    "has_ended",
    "request",
]
