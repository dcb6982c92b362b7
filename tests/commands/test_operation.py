"""Health, metrics, JSON logs, draining and completions."""

import json
import signal
import subprocess

import pytest
from harness import Stateless, command, eventually, request
from harness.folders import start_waiting
from prometheus_client.openmetrics.parser import text_string_to_metric_families

TOKEN = "a-very-secret-token"
HTTP = ["--sse", "--streamable", "--port=0"]


def health(server, **headers):
    return request(server.port, "GET", "/healthz", headers=headers).status


def test_health_needs_no_token_and_no_name(serve):
    server = serve(*HTTP, "--token", TOKEN)
    assert health(server) == health(server, Host="10.1.2.3:3020") == 200
    assert health(server, Host="rebound.example") == 403
    assert request(server.port, "GET", "/", headers={"Host": "10.1.2.3:3020"}).status == 403


def test_health_fails_when_python_cannot_start(serve):
    server = serve(*HTTP, launcher=["prlimit", "--as=2000000000"])
    eventually(lambda: health(server) == 503)


def test_metrics(serve):
    server = serve(*HTTP, "--token", TOKEN)
    assert request(server.port, "GET", "/metrics").status == 401
    client = server.connect("sse", token=TOKEN).initialize()
    client.ok("x = 1")
    client.run("1 / 0", session="second")
    client.run("import os; os._exit(1)")
    start_waiting(client)
    text = request(server.port, "GET", "/metrics", headers=client.headers).body.decode()
    figures = {
        (sample.name.removeprefix("pyodide_mcp_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    expected = {
        ("calls_total", "run_python", "ok"): 1,
        ("calls_total", "run_python", "error"): 2,
        ("call_duration_seconds_count", "run_python"): 3,
        ("calls_in_progress",): 1,
        ("sessions",): 2,
        ("worker_losses_total", "restored"): 1,
        ("http_refusals_total", "401"): 1,
    }
    assert expected.items() <= figures.items()
    server.process.kill()


def test_json_logs_hold_no_code_and_no_token(serve, tmp_path):
    noisy = {"command": "sh", "args": ["-c", "echo private words >&2"]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"noisy": noisy}}))
    server = serve(*HTTP, "--log-format=json", "--token=first", "--token", TOKEN, "--mcp-config=mcp.json")
    client = Stateless(server.port, token=TOKEN)
    handle = client.ok("print('private words')").handle
    client.run("raise ValueError('private words')", session=handle)
    client.run("import os; os.write(2, b'private words'); os.abort()", session=handle)
    request(server.port, "POST", "/mcp", b"private words", {"Authorization": "Bearer private-words"})
    server.logs('"call"', times=3)
    server.logs("noisy")
    server.stop()
    calls = [line for line in map(json.loads, server.log.splitlines()) if line["message"] == "call"]
    assert [(call["tool"], call["owner"], call["outcome"]) for call in calls] == [
        ("run_python", 2, outcome) for outcome in ("ok", "error", "error")
    ]
    assert not [secret for secret in ("private", TOKEN, handle) if secret in server.log]
    assert json.loads(command("--log-format=json", "--sse", "--host=0.0.0.0").stderr)["level"] == "ERROR"


def test_sigterm_lets_calls_finish_and_refuses_new_ones(serve, transport, tmp_path):
    server = serve(*HTTP, "--stdio", "--drain-timeout=200")
    client = server.connect(transport).initialize()
    call = start_waiting(client)
    server.process.terminate()
    eventually(lambda: health(server) == 503)
    refusal = client.run("1", session="other")
    assert refusal.is_error and "shutting down" in refusal
    (tmp_path / "data").mkdir()
    (tmp_path / "data/go").touch()
    assert client.reply(call) == "'finished'"
    assert server.process.wait(60) == 0


@pytest.mark.parametrize(
    ("seconds", "signals"), [(1, [signal.SIGTERM]), (9999, [signal.SIGINT]), (9999, [signal.SIGTERM] * 2)]
)
def test_a_call_that_shutdown_cuts_short_gets_a_reply(serve, transport, seconds, signals):
    server = serve(*HTTP, "--stdio", f"--drain-timeout={seconds}", "--timeout=600000")
    client = server.connect(transport).initialize()
    call = start_waiting(client)
    for number, each in enumerate(signals):
        server.logs("draining", times=number)
        server.process.send_signal(each)
    assert "closed before this call ended" in client.reply(call)
    assert server.process.wait(60) == 0


def test_completions():
    ask = "COMP_WORDS=(pyodide-mcp --stre); COMP_CWORD=1; $(complete -p pyodide-mcp | grep -o '_pyodide\\S*')"
    script = f"{command('completions', 'bash').stdout}\n{ask} pyodide-mcp --stre pyodide-mcp; echo $COMPREPLY"
    assert subprocess.check_output(["bash"], input=script, text=True) == "--streamable\n"
    assert all("max-memory" in command("completions", shell).stdout for shell in ("zsh", "fish"))
