"""The built-in shell: a stand-in for a real one, for `!command`, `%%bash`, `os.system` and `shell=True`.

It starts Python and Python scripts as child processes. It runs "internal" commands in this interpreter: the shell's
builtins, pip, and the file commands of notebook/. shell_syntax.py parses the text.

notebook/magics.py calls `run_for_cell`. For `shell=True`, spawning.py calls `check` in the parent, and child.py calls
`main` in the child.
"""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from .. import host
from ..notebook import commands, pip
from ..notebook.finding import find
from ..notebook.searching import grep, wc
from . import children, finding
from .shell_syntax import Command, Redirect, expand, expand_quoted, parse

# Maps a command's file descriptors (0, 1, 2) to the descriptors of this process that they stand for.
type Streams = dict[int, int]

_OPEN_FLAGS = {
    "<": os.O_RDONLY,
    ">": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    ">>": os.O_WRONLY | os.O_CREAT | os.O_APPEND,
}
_FILE_COMMANDS: dict[str, commands.Command] = {**commands.COMMANDS, "find": find, "grep": grep, "wc": wc}
_BUILTINS = ("cd", "command", "exit", "export", "false", "set", "true", "unset", "which", ":")


def _pip_arguments(words: list[str]) -> list[str] | None:
    """Returns pip's arguments if `words` run pip, or else None. pip is internal, to install for this interpreter."""
    name = os.path.basename(words[0]).rstrip("0123456789.")
    for start in ["pip"], ["uv", "pip"], ["python", "-m", "pip"]:
        if [name, *words[1 : len(start)]] == start:
            return words[len(start) :]
    return None


def check(text: str, environment: dict[str, str], folder: str) -> list[Command]:
    """Parses `text`. Raises if it cannot be run, before any of it is, so that a script is not left half done."""
    script = parse(text)
    for index, command in enumerate(script):
        words = [expand(word, environment, splits=False)[0] for word in command.words]
        if words and _pip_arguments(words) is not None:
            # pip may install the programs that follow.
            break
        # The script expects that this program may be missing.
        may_be_missing = command.separator == "||" or (
            index > 0 and script[index - 1].words[:1] in (["which"], ["command"])
        )
        if (
            words
            and not may_be_missing
            and words[0] not in (*_BUILTINS, *_FILE_COMMANDS)
            and not {"/", "$"} & set(command.words[0])
        ):
            finding.python_arguments(words[0], environment, folder)
    return script


def main(text: str) -> None:
    """Runs `text` as the program of a child process, and exits with its status."""
    sys.exit(_Shell(raises_errors=False).run(parse(text), {0: 0, 1: 1, 2: 2}))


def run_for_cell(text: str) -> None:
    """Runs `text` for a cell. All output goes to `sys.stdout`.

    A file command that fails raises, as it does after `%`.
    """
    try:
        script = check(text, dict(os.environ), os.getcwd())
    except FileNotFoundError as error:
        reason = f"{str(error.strerror).removesuffix(')')}. For !command, start the server with --terminal sandboxed)"
        raise FileNotFoundError(error.errno, reason, error.filename) from None
    with contextlib.chdir("."), open(os.devnull) as devnull, _descriptor_of_stdout() as output:
        status = _Shell(raises_errors=True).run(script, {0: devnull.fileno(), 1: output, 2: output})
    if status:
        host.note(f"Exit status {status}")


@contextlib.contextmanager
def _descriptor_of_stdout() -> Iterator[int]:
    """Yields a descriptor whose output reaches `sys.stdout`, through a temporary file if that is redirected."""
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        yield sys.__stdout__.fileno()
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as file:
        try:
            yield file.fileno()
        finally:
            file.seek(0)
            sys.stdout.write(file.read())


@contextlib.contextmanager
def _redirect_sys_streams(streams: Streams) -> Iterator[None]:
    """Points `sys.stdin`, `sys.stdout` and `sys.stderr` at the descriptors of `streams`. Bytes pass unchanged."""
    before = sys.stdin, sys.stdout, sys.stderr
    raws = [io.FileIO(streams[number], "w" if number else "r", closefd=False) for number in range(3)]
    buffers: list[Any] = [io.BufferedReader(raws[0]), *raws[1:]]
    sys.stdin, sys.stdout, sys.stderr = (
        io.TextIOWrapper(buffer, "utf-8", "surrogateescape", "\n", write_through=True) for buffer in buffers
    )
    try:
        yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = before


class _Exit(Exception):
    """Raised by the `exit` builtin, with the exit status."""


class _Shell:
    """The state of one run of a script."""

    def __init__(self, raises_errors: bool) -> None:
        # Whether a command's error is raised as an exception, unless the script redirects it or handles it with `||`.
        self.raises_errors = raises_errors
        self.environment = dict(os.environ)
        # The variables that are not exported, and `?`.
        self.variables = {"?": "0"}
        # `set -e` and `set -o pipefail`.
        self.errexit = False
        self.pipefail = False

    def run(self, script: list[Command], streams: Streams) -> int:
        """Runs a script, and returns its exit status."""
        status, separator, stages = 0, ";", []
        for command in script:
            stages.append(command)
            if command.separator == "|":
                continue
            if separator == ";" or (separator == "&&") == (status == 0):
                try:
                    status = self._run_pipeline(stages, streams)
                except _Exit as request:
                    return int(request.args[0])
                self.variables["?"] = str(status)
                if status and self.errexit and command.separator == ";":
                    break
            separator, stages = command.separator, []
        return status

    def _run_pipeline(self, stages: list[Command], outer: Streams) -> int:
        """Runs a pipeline, and returns its exit status.

        Child processes run concurrently. An internal command runs to its end before the next stage starts, so its
        output goes through a temporary file and not a pipe.
        """
        waiters: list[Callable[[], int]] = []
        with contextlib.ExitStack() as pipeline_cleanup:
            source = os.dup(outer[0])
            for stage in stages:
                with contextlib.ExitStack() as stage_cleanup:
                    stage_cleanup.callback(os.close, source)
                    streams = outer | {0: source}
                    words = [word for written in stage.words for word in expand(written, self._all_variables())]
                    internal = self._internal_command(words, stage)
                    if stage is not stages[-1]:
                        source, streams[1] = _temporary_file_pair() if internal else os.pipe()
                        stage_cleanup.callback(os.close, streams[1])
                    may_raise = self.raises_errors and stages[-1].separator != "||"
                    waiters.append(
                        self._start_stage(stage, words, internal, streams, stage_cleanup, pipeline_cleanup, may_raise)
                    )
                    if internal and stage is not stages[-1]:
                        os.lseek(source, 0, os.SEEK_SET)
            statuses = [waiter() for waiter in waiters]
        return next((status for status in reversed(statuses) if status or not self.pipefail), 0)

    def _start_stage(
        self,
        stage: Command,
        words: list[str],
        internal: Callable[[], object] | None,
        streams: Streams,
        stage_cleanup: contextlib.ExitStack,
        pipeline_cleanup: contextlib.ExitStack,
        may_raise: bool,
    ) -> Callable[[], int]:
        """Starts one stage of a pipeline, and returns a function that waits for the stage's exit status.

        `stage_cleanup` is unwound once the stage has started, and `pipeline_cleanup` once the pipeline has ended.
        """
        original_stderr = streams[2]
        try:
            for redirect in stage.redirects:
                self._redirect(redirect, streams, stage_cleanup)
            if internal is None:
                return self._start_child(stage, words, streams, pipeline_cleanup)
            with _redirect_sys_streams(streams):
                result = internal()
                if isinstance(result, str):
                    print(result)
            status = result if isinstance(result, int) else 0
        except (OSError, ValueError, commands.UsageError) as error:
            if may_raise and streams[2] == original_stderr:
                raise
            os.write(streams[2], f"{' '.join(words[:1])}: {error}\n".encode(errors="replace"))
            status = 1 if internal else 127 if isinstance(error, FileNotFoundError) else 126
        return lambda: status

    def _start_child(
        self, stage: Command, words: list[str], streams: Streams, pipeline_cleanup: contextlib.ExitStack
    ) -> Callable[[], int]:
        environment = self.environment | self._assignments(stage)
        arguments = finding.python_arguments(words[0], environment, os.getcwd()) + words[1:]
        pid = children.start({"arguments": arguments, "umask": -1}, environment, os.getcwd(), streams)
        pipeline_cleanup.callback(host.js.signalChild, pid, 9)

        def wait() -> int:
            status = os.waitstatus_to_exitcode(children.waitpid(pid, 0)[1])
            return 128 - status if status < 0 else status

        return wait

    def _all_variables(self) -> dict[str, str]:
        return self.environment | self.variables | {"PWD": os.getcwd()}

    def _assignments(self, stage: Command) -> dict[str, str]:
        """Returns the values of the `NAME=value` words before a command."""
        pairs = (assignment.split("=", 1) for assignment in stage.assignments)
        return {name: expand(value, self._all_variables(), splits=False)[0] for name, value in pairs}

    def _redirect(self, redirect: Redirect, streams: Streams, stage_cleanup: contextlib.ExitStack) -> None:
        """Applies one redirection to `streams`."""
        operator = redirect.operator.lstrip("&0123456789")
        prefix = redirect.operator.removesuffix(operator)
        [target] = expand(redirect.word, self._all_variables(), splits=False)
        if operator == ">&" or target in ("/dev/stdout", "/dev/stderr"):
            number = {"1": 1, "2": 2, "/dev/stdout": 1, "/dev/stderr": 2}.get(target)
            if number is None:
                raise commands.UsageError(f"cannot redirect to &{target}")
            descriptor = streams[number]
        elif operator.startswith("<<"):
            descriptor, writer = _temporary_file_pair()
            stage_cleanup.callback(os.close, descriptor)
            with open(writer, "w", encoding="utf-8") as file:
                file.write(
                    expand_quoted(redirect.here_document, self._all_variables(), '"')
                    if target == redirect.word
                    else redirect.here_document
                )
            os.lseek(descriptor, 0, os.SEEK_SET)
        else:
            stage_cleanup.callback(os.close, descriptor := os.open(target, _OPEN_FLAGS[operator], 0o666))
        for number in (1, 2) if prefix == "&" else [int(prefix) if prefix else int(operator.startswith(">"))]:
            streams[number] = descriptor

    def _internal_command(self, words: list[str], stage: Command) -> Callable[[], object] | None:
        """Returns a function that runs an internal command, or None if the command needs a child process.

        The function returns an exit status, a line to print, or None.
        """
        if not words:
            return lambda: self._set_variables(self._assignments(stage))
        name, arguments = words[0], words[1:]
        if (pip_arguments := _pip_arguments(words)) is not None:
            return lambda: pip.main(pip_arguments)
        if name in _FILE_COMMANDS:
            return lambda: _FILE_COMMANDS[name](arguments)
        return (lambda: self._run_builtin(name, arguments)) if name in _BUILTINS else None

    def _set_variables(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            (self.environment if name in self.environment else self.variables)[name] = value

    def _run_builtin(self, name: str, arguments: list[str]) -> object:
        match name, arguments:
            case "true" | ":" | "false", _:
                return int(name == "false")
            case "cd", [] | [_]:
                os.chdir(arguments[0] if arguments else self.environment.get("HOME", "/"))
            case "exit", [] | [_]:
                raise _Exit(int(arguments[0] if arguments else self.variables["?"]) & 0xFF)
            case "export", _:
                for variable, is_given, value in (argument.partition("=") for argument in arguments):
                    earlier = self.variables.pop(variable, self.environment.get(variable, ""))
                    self.environment[variable] = value if is_given else earlier
            case "unset", _:
                for variable in arguments:
                    self.environment.pop(variable, None)
                    self.variables.pop(variable, None)
            case "set", ["-e"] | ["-eo" | "-o", "pipefail"]:
                self.errexit |= "e" in arguments[0]
                self.pipefail |= "o" in arguments[0]
            case ("which", [program]) | ("command", ["-v", program]):
                return finding.which(program, self.environment, os.getcwd()) or 1
            case _:
                raise commands.UsageError(f"{name} does not take {' '.join(arguments)!r} here")
        return None


def _temporary_file_pair() -> tuple[int, int]:
    """Returns two descriptors of a new unnamed file, as `os.pipe` returns two of a pipe. They share one offset."""
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno()), os.dup(file.fileno())
