"""An MCP client on stdio that adds as little as it can to what it times, and checks every result."""

import contextlib
import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil


class Client:
    def __init__(self, command: Sequence[object], environment: Mapping[str, str], folder: str) -> None:
        self.began, self._last_id = time.perf_counter(), 0
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process: Any = subprocess.Popen([str(word) for word in command], env=environment, cwd=folder, **pipes)
        greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "0"}}
        self.ask("initialize", greeting)
        self.initialized = time.perf_counter() - self.began
        self._send({"method": "notifications/initialized"})

    def _send(self, message: dict[str, object]) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method: str, params: object) -> Any:
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params})
        while "id" not in (reply := json.loads(self.process.stdout.readline())):
            pass
        return reply["result"]

    def run(self, code: str, expected: str, **arguments: object) -> float:
        """Seconds from the request to the reply."""
        began = time.perf_counter()
        result = self.ask("tools/call", {"name": "run_python", "arguments": {"code": code, **arguments}})
        took = time.perf_counter() - began
        if result["content"][0]["text"].strip() != expected:
            raise AssertionError(f"{self.process.args[0]} gave {result} for:\n{code}")
        return took

    def first(self, code: str, expected: str) -> float:
        """Seconds from the start of the process to the reply."""
        self.run(code, expected)
        return time.perf_counter() - self.began

    def close_session(self, name: str) -> None:
        self.ask("tools/call", {"name": "manage_session", "arguments": {"action": "close", "session": name}})

    def family(self) -> list[psutil.Process]:
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)]

    def titles(self) -> list[str]:
        """The command lines of the server and all its processes."""
        titles = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                titles.append(" ".join(process.cmdline()))
        return titles

    def megabytes(self) -> float:
        """The proportional set size of the server and all its processes."""
        return float(sum(process.memory_full_info().pss for process in self.family())) / 1e6

    def processor_seconds(self) -> dict[int, float]:
        """By process, to the nanosecond."""
        times = {}
        for process in self.family():
            with contextlib.suppress(OSError):
                times[process.pid] = int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
        return times

    def settle(self) -> None:
        """Waits until the server has done nothing for a while, so that its background work is over."""

        def activity() -> object:
            try:
                return {process.pid: process.cpu_times().user for process in self.family()}
            except psutil.NoSuchProcess:
                return object()

        before, now = None, activity()
        while now != before:
            time.sleep(0.8)
            before, now = now, activity()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stdin.close()
        self.process.terminate()
        self.process.wait()
