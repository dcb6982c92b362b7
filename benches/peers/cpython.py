"""The limit: `run_python` on standard input and output, in native CPython with no sandbox."""

import contextlib
import io
import json
import sys

namespace: dict[str, object] = {}
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(request["params"].get("arguments", {}).get("code", ""), namespace)
        result = {"content": [{"type": "text", "text": printed.getvalue()}]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
