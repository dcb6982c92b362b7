"""code-execution-mcp's contract. Commands wait for a file that the test makes, so no test depends on their speed."""

import pytest
from harness import Stateless, command, eventually
from harness.contracts import Console, signatures, started

FLAGS = ["--tools", "code-execution", "--terminal", "host"]
DIALOG = "[DIALOG DETECTED - Interactive input may be required]"
WAITS = ["FIRST_OUTPUT", "BETWEEN_OUTPUT", "DIALOG", "MAX_EXEC"]
HELD = {
    "execute_terminal": ("command", "{before}; until [ -e data/{gate} ]; do {during}; sleep 0.05; done; echo rest"),
    "execute_python": (
        "code",
        "import os, time\n{before}\n"
        "while '{gate}' not in os.listdir('/mnt/data'): {during}; time.sleep(0.05)\nprint('rest')",
    ),
}
SAY = {"execute_terminal": ("echo first", ":"), "execute_python": ("print('first')", "pass")}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = {"CODE_EXEC_INIT_COMMANDS": "export A='a;b'; B=2;", "CODE_EXEC_LOG_DIR": "logs", "MCP_AUTH_TOKEN": "key"}
    env |= {f"CODE_EXEC_{name}_TIMEOUT": 200 for name in WAITS} | {"CODE_EXEC_DIALOG_TIMEOUT": 0.2}
    with started(tmp_path_factory.mktemp("exec"), *FLAGS, "--stdio", "--streamable", "--port", 0, **env) as server:
        yield server


@pytest.fixture
def console(server):
    console = Console(server.stdio)
    yield console
    console.close()


def test_the_tools(server):
    session = {"session?": "integer"}
    assert signatures(server.stdio) == {
        "execute_terminal": {"command": "string", **session},
        "execute_python": {"code": "string", **session},
        "get_output": session,
        "reset_terminal": {**session, "reason?": "string"},
    }


@pytest.mark.parametrize("connected", [True, False])
def test_sessions_are_numbered_from_zero(server, connected):
    client = server.stdio if connected else Stateless(server.port, "key")
    assert client.call("execute_python", code="x = 1") == "[No output]"
    assert client.call("execute_terminal", command="X=1") == "[No output]"
    assert client.call("execute_python", code="x", session=0) == "1"
    assert client.call("execute_terminal", command="echo [$X]", session=0) == "[1]\n"
    assert "NameError" in client.call("execute_python", code="x", session=1)
    assert client.call("execute_terminal", command="echo [$X]", session=1) == "[]\n"
    assert client.call("get_output", session=2) == "[No output]"


def test_failures_of_code_are_plain_text(console):
    reply = console.python("import sys; print('a', file=sys.stderr); print('b'); 1 / 0")
    assert (reply.startswith("a\nb\nTraceback"), reply.is_error) == (True, False)
    assert (reply := console("(exit 3)"), reply.is_error) == ("[Exit status 3]", False)


def test_get_output_repeats_the_latest_command(console):
    console("echo one")
    console("echo two")
    assert [console.call("get_output"), console.call("get_output")] == ["two\n", "two\n"]


def test_reset(server, console):
    console("B=3")
    console.python("x = 1")
    assert console.call("reset_terminal", reason="stuck") == f"Session {console.session} has been reset. Reason: stuck"
    assert console.call("get_output") == "[No output]"
    assert console("echo $A $B") == "a;b 2\n"
    assert "NameError" in console.python("x")
    assert server.stdio.call("reset_terminal") == "Session 0 has been reset."


def test_reset_ends_what_is_waited_for(server, console):
    waiting = server.stdio.start_call("execute_terminal", command="sleep 600", session=console.session)
    console.call("reset_terminal")
    assert "still running" not in server.stdio.reply(waiting)
    assert console("echo again") == "again\n"


def test_a_question_is_answered_by_the_next_command(console):
    reply = console("read -p 'Go on? [Y/n] ' answer; echo got $answer")
    assert (reply.startswith("Go on? [Y/n] "), reply.endswith(DIALOG)) == (True, True)
    assert console("yes") == "yes\ngot yes\n"


def test_the_log_has_commands_and_output_but_no_password(server, console):
    console("read -s -p 'Password: ' word; echo ${#word}")
    assert console("hunter2") == "7\n"
    console.python("6 * 7")
    [log] = (server.folder / "logs").glob(f"session-{console.session[:12]}-*.log")
    assert log.read_text() == "$ read -s -p 'Password: ' word; echo ${#word}\nPassword: \n7\n>>> 6 * 7\n42\n"


@pytest.mark.parametrize(
    ("wait", "speaks", "ending"),
    [
        ("FIRST_OUTPUT", (False, False), "\n[FIRST OUTPUT TIMEOUT]"),
        ("BETWEEN_OUTPUT", (True, False), None),
        ("MAX_EXEC", (True, True), "\n[MAX EXECUTION TIMEOUT REACHED]"),
    ],
)
def test_a_wait_ends_and_the_code_goes_on(tmp_path, wait, speaks, ending):
    (tmp_path / "data").mkdir()
    env = {f"CODE_EXEC_{name}_TIMEOUT": 0.3 if name == wait else 200 for name in WAITS}
    # The code runs under --max-timeout, not --timeout.
    with started(tmp_path, *FLAGS, "--timeout", 1, **env) as server:
        for tool, (argument, template) in HELD.items():
            console = Console(server.stdio)
            before, during = (SAY[tool][0 if speaking else 1] for speaking in speaks)
            reply = console.call(tool, **{argument: template.format(before=before, during=during, gate=tool)})
            assert "get_output collects the rest" in reply
            assert reply.endswith(ending) if ending else reply.startswith("first\n[") and "TIMEOUT" not in reply
            (tmp_path / "data" / tool).touch()
            assert console.finished().startswith("first\n" * speaks[0])
            assert console.finished().replace("first\n", "") == "rest\n"


def test_a_cancelled_wait_loses_no_output(server, console):
    held = "echo first; touch begun; until [ -e open ]; do sleep 0.05; done; echo rest"
    waiting = server.stdio.start_call("execute_terminal", command=held, session=console.session)
    eventually((server.folder / "begun").exists)
    server.stdio.notify("notifications/cancelled", requestId=waiting)
    server.stdio.rpc("ping")
    (server.folder / "open").touch()
    assert console.finished() == "first\nrest\n"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DIALOG_TIMEOUT", "soon", "CODE_EXEC_DIALOG_TIMEOUT=soon: give a number of seconds"),
        ("MAX_EXEC_TIMEOUT", "-1", "give a number of seconds"),
        ("EXECUTABLE", "/no/shell", "there is no shell at /no/shell"),
        ("LOG_DIR", "data/logs", "it would expose the logs of CODE_EXEC_LOG_DIR"),
    ],
)
def test_a_bad_variable_stops_the_start(tmp_path, name, value, cause):
    done = command(*FLAGS, env={f"CODE_EXEC_{name}": value}, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
