"""Stores to save sessions in: a folder that a test can look into, and a real MinIO."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import time

from .clients import request
from .server import TOOLS, eventually


class Folder:
    def __init__(self, path):
        self.path, self.flags = path, ["--state", path]

    def record_files(self):
        return sorted(self.path.glob("records/*/*/*"))

    def records(self):
        """The records of the sessions that exist, by name."""
        records = [json.loads(file.read_bytes()) for file in self.record_files()]
        return {record["name"]: record for record in records if not record["is_deleted"]}

    def await_save(self, call, name="0"):
        eventually(
            lambda: (self.records().get(name, {}).get("save") or {"after": {"call": -1}})["after"]["call"] >= call
        )

    def await_sleep(self, name="0"):
        eventually(lambda: self.records()[name]["holder"] is None)

    def own_blobs(self):
        """The sessions' manifests and segments, from the smallest to the largest."""
        return sorted(self.path.glob("data/*/*-*/*"), key=lambda file: file.stat().st_size)

    def content(self):
        return {
            file: file.read_bytes()
            for folder in ["data", "shared"]
            for file in self.path.glob(f"{folder}/**/*")
            if file.is_file()
        }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def credentials(port):
    """With keys at hand, no client looks for a cloud's metadata service."""
    return {
        "AWS_ACCESS_KEY_ID": "test-user",
        "AWS_SECRET_ACCESS_KEY": "test-password",
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }


class Minio:
    """A MinIO server with one bucket, `sessions`."""

    def __init__(self, folder):
        (folder / "disk/sessions").mkdir(parents=True)
        self.port = free_port()
        self.env = credentials(self.port)
        settings = {"MINIO_ROOT_USER": "test-user", "MINIO_ROOT_PASSWORD": "test-password", "HOME": str(folder)}
        self.process = subprocess.Popen(
            [
                shutil.which("minio", path=f"{TOOLS}/minio/bin:{os.environ['PATH']}"),
                "server",
                "--quiet",
                f"--address=127.0.0.1:{self.port}",
                folder / "disk",
            ],
            env=settings | {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"},
        )

    def is_ready(self):
        assert self.process.poll() is None
        with contextlib.suppress(OSError):
            return request(self.port, "GET", "/minio/health/cluster").status == 200

    def __enter__(self):
        try:
            eventually(self.is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Relay:
    """Stands between a server and its bucket. `mode` is "open", "refusing" or "silent"."""

    def __init__(self, target):
        self.target, self.mode = target, "open"
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.env = credentials(self.listener.getsockname()[1])
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                far = socket.create_connection(("127.0.0.1", self.target))
                for ends in (near, far), (far, near):
                    threading.Thread(target=self.pass_on, args=ends, daemon=True).start()

    def pass_on(self, source, sink):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(1 << 16)) and self.mode != "refusing":
                while self.mode == "silent":
                    time.sleep(0.02)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.mode = "refusing"
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
