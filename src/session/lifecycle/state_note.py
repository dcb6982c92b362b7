"""Reports a session's working folder and variables, for the note that state_note.rs makes.

The server also runs this code in saved sessions, which have the `_sandbox` of the build that saved them. So the code
may use only what `_sandbox` has in every build that could save a session.
"""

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
