"""A server with mounts, for a module's tests to share."""

import contextlib
import shutil
import types

from .packages import SOURCE
from .server import Server, eventually


@contextlib.contextmanager
def mounted_server(root):
    """Mounts root/data at /mnt/data and root/ro, read-only, at /mnt/ro. root/outside is in no mount."""
    for name in ("data", "ro", "outside"):
        (root / name).mkdir()
    with Server("--streamable", "--port", 0, *SOURCE, "-v", f"{root}/ro:/mnt/ro:ro", cwd=root) as server:
        server.root = root
        yield server


def emptied(server):
    """The host's side of that server's folders, with nothing in them."""
    folders = {name: server.root / name for name in ("data", "ro", "outside")}
    for entry in [entry for folder in folders.values() for entry in folder.iterdir()]:
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    return types.SimpleNamespace(**folders)


def state(folder):
    """All that a write could change."""
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def start_waiting(client, **arguments):
    """Starts a call that runs until the data folder has a file `go`, and then gives 'finished'."""
    code = "import os, time\nwhile not os.path.exists('/mnt/data/go'): time.sleep(0.02)\n'finished'"
    call = client.start_call("run_python", code=code, **arguments)
    eventually(lambda: "running" in client.manage("list"))
    return call


def tree(folder):
    """Each path under `folder` with its mode, and a file's bytes or a link's target."""

    def content(path):
        return str(path.readlink()) if path.is_symlink() else path.read_bytes() if path.is_file() else None

    return {str(path.relative_to(folder)): (content(path), path.lstat().st_mode & 0o7777) for path in folder.rglob("*")}
