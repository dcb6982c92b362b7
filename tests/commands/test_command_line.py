"""`run`, `doctor`, and flags that are wrong."""

import pytest
from harness import command


@pytest.mark.parametrize(
    ("code", "status", "stdout", "stderr"),
    [
        ("print(6 * 7); 'not echoed'", 0, "42\n", ""),
        ("import sys; print('e', file=sys.stderr); sys.exit(7)", 7, "", "e\n"),
        ("raise SystemExit('why')", 1, "", "why\n"),
        ("import os; os._exit(9)", 9, "", ""),
        (
            "import atexit, threading; atexit.register(print, 2); threading.Timer(0.1, print, [1]).start()",
            0,
            "1\n2\n",
            "",
        ),
        ("print('x' * 99_999)", 0, "x" * 99_999 + "\n", ""),
    ],
    ids=range(6),
)
def test_run_has_pythons_output_and_status(code, status, stdout, stderr):
    done = command("run", "-c", code)
    assert (done.returncode, done.stdout, done.stderr) == (status, stdout, stderr)


def test_run_a_file_with_arguments_and_an_encoding(tmp_path):
    source = "# coding: latin-1\r\nimport sys\r\nprint('é', sys.argv, __file__)\r\n1/0\r\n"
    (tmp_path / "job.py").write_bytes(source.encode("latin-1"))
    done = command("run", "job.py", "a", "--timeout", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "é ['job.py', 'a', '--timeout'] job.py\n")
    assert 'File "job.py", line 4' in done.stderr


def test_run_reads_standard_input_and_writes_raw_bytes():
    assert command("run", "-", input=b"import os; os.write(1, b'\\xff\\0')", text=False).stdout == b"\xff\0"


def test_run_stops_at_the_time_limit():
    done = command("run", "--timeout", "200", "-c", "while True: pass")
    assert done.returncode == 124
    assert "Timed out after 200 ms" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "missing.py"], "cannot read missing.py"),
        (["run"], "FILE"),
        (["run", "--sse", "-c", "1"], "no effect on `run`"),
        (["--timeout", "0"], "whole number from 1"),
        (["--max-memory", "lots"], "such as 512MiB"),
        (["--max-memory", "1024"], "at least 48MiB"),
        (["--ssse"], "--sse"),
    ],
)
def test_a_bad_command_line_names_the_mend(arguments, words):
    done = command(*arguments)
    assert done.returncode != 0
    assert words in done.stderr
    assert done.stdout == ""


def test_a_shortened_flag_is_refused_with_its_full_name():
    done = command("--max-ses", "3")
    assert done.returncode == 2 and "--max-sessions" in done.stderr
