"""Runs the same Python in the sandbox and in the host's own CPython, to compare what they print."""

import json
import subprocess
import sys


def natively(code, **options):
    """Runs `code` in the host's CPython. It must set `result` to something that JSON can hold."""
    script = f"{code}\nimport json; print(json.dumps(result))"
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-"], input=script, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def in_sandbox(client, code):
    """Like `natively`, but runs `code` as a cell. The result goes through a file, as a reply would cut it."""
    client.ok(
        f"{code}\nimport json, pathlib; pathlib.Path('result').write_text(json.dumps(result));", timeout_ms=240_000
    )
    text = ""
    while part := client.ok(f"print(open('result').read()[{len(text)}:][:20_000], end='|')").rpartition("|")[0]:
        text += part
    return json.loads(text)


def differences(client, code):
    """Runs `code`, whose `result` is a dictionary, natively and in the sandbox. Returns the entries that differ."""
    native, ours = natively(code), in_sandbox(client, code)
    assert native and native.keys() == ours.keys()
    return {key: {"native": native[key], "here": ours[key]} for key in native if native[key] != ours[key]}
