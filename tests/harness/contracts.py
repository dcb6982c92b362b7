"""What the tests of other servers' contracts and of the terminal share."""

import contextlib
import uuid

from .server import Server, eventually

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@contextlib.contextmanager
def started(folder, *arguments, **env):
    """A server in `folder`, whose stdio client is ready."""
    with Server(*arguments, "--no-warm-up", cwd=folder, env=env) as server:
        server.folder = folder
        ping = server.stdio.inbox[server.stdio.start("ping")]
        eventually(lambda: not ping.empty() or server.process.poll() is not None)
        assert server.process.poll() is None, server.log
        server.stdio.initialize()
        yield server


def signatures(client):
    """Each listed tool's arguments and their types. An optional one ends in `?`."""
    schemas = {name: tool["inputSchema"] for name, tool in client.tools().items()}
    return {
        name: {key + "?" * (key not in s.get("required", [])): value["type"] for key, value in s["properties"].items()}
        for name, s in schemas.items()
    }


class Console:
    """A session of its own, through code-execution-mcp's tools."""

    def __init__(self, client):
        self.client, self.session = client, uuid.uuid4().hex

    def call(self, tool, **arguments):
        return self.client.call(tool, session=self.session, **arguments)

    def __call__(self, command):
        return self.call("execute_terminal", command=command)

    def python(self, code):
        return self.call("execute_python", code=code)

    def finished(self):
        """All of the latest command's output, once it has ended."""
        return eventually(lambda: "collects the rest" not in (output := self.call("get_output")) and output)

    def close(self):
        self.call("manage_session", action="close")
