"""Reports a session's working folder and variables. The server runs it in every stored bundle, so it may use nothing of
`_sandbox` that the first one lacks."""

import json
import os
import sys
import types

from _sandbox import host

try:
    folder = os.getcwd()
except OSError:
    folder = "a folder that has been deleted"
names = [
    name
    for name, value in vars(sys.modules["__main__"]).items()
    if type(name) is str and not name.startswith("_") and type(value) is not types.ModuleType
]
state = {"folder": host.clip(folder, 200), "count": len(names), "names": [host.clip(name, 40) for name in names[-20:]]}
host.report("payload", json.dumps(state).encode(), size=None)
