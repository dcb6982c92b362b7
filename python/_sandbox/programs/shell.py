"""A stand-in for a shell, for `!command`, `%%bash`, `os.system` and `shell=True`.

It starts Python and its scripts as children, and does the file commands itself.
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
from ..notebook.searching import count, grep
from . import children, finding
from .shell_syntax import Command, Redirect, expand, fill, parse

type Streams = dict[int, int]

_OPENING = {"<": os.O_RDONLY, ">": os.O_WRONLY | os.O_CREAT | os.O_TRUNC, ">>": os.O_WRONLY | os.O_CREAT | os.O_APPEND}
_COMMANDS: dict[str, commands.Command] = {**commands.COMMANDS, "find": find, "grep": grep, "wc": count}
_OWN = ("cd", "command", "exit", "export", "false", "set", "true", "unset", "which", ":")


def _as_pip(words: list[str]) -> list[str] | None:
    """pip's arguments, if it is pip that `words` run. That is done here, so that it installs for this interpreter."""
    name = os.path.basename(words[0]).rstrip("0123456789.")
    for start in ["pip"], ["uv", "pip"], ["python", "-m", "pip"]:
        if [name, *words[1 : len(start)]] == start:
            return words[len(start) :]
    return None


def check(text: str, environment: dict[str, str], folder: str) -> list[Command]:
    """Raises if `text` cannot be run, before any of it is, so that a script is not left half done."""
    script = parse(text)
    for place, command in enumerate(script):
        words = [expand(word, environment, splits=False)[0] for word in command.words]
        if words and _as_pip(words) is not None:
            # It may install the programs that follow.
            break
        is_tried = command.joint == "||" or (place > 0 and script[place - 1].words[:1] in (["which"], ["command"]))
        if words and not is_tried and words[0] not in (*_OWN, *_COMMANDS) and not {"/", "$"} & set(command.words[0]):
            finding.python_arguments(words[0], environment, folder)
    return script


def main(text: str) -> None:
    """As a child's program."""
    sys.exit(_Shell(raises=False).run(parse(text), {0: 0, 1: 1, 2: 2}))


def run_for_cell(text: str) -> None:
    """All output goes to `sys.stdout`. A failure of a file command is an exception, as it is after `%`."""
    try:
        script = check(text, dict(os.environ), os.getcwd())
    except FileNotFoundError as error:
        reason = f"{str(error.strerror).removesuffix(')')}. For !command, start the server with --terminal sandboxed)"
        raise FileNotFoundError(error.errno, reason, error.filename) from None
    with contextlib.chdir("."), open(os.devnull) as nothing, _descriptor_of_stdout() as output:
        status = _Shell(raises=True).run(script, {0: nothing.fileno(), 1: output, 2: output})
    if status:
        host.note(f"Exit status {status}")


@contextlib.contextmanager
def _descriptor_of_stdout() -> Iterator[int]:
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
def _streams_on(streams: Streams) -> Iterator[None]:
    """Points `sys.stdin` and the others at those descriptors. Bytes pass unchanged."""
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
    pass


class _Shell:
    def __init__(self, raises: bool) -> None:
        self.raises = raises
        self.environment = dict(os.environ)
        # Those that are not exported, and `?`.
        self.variables = {"?": "0"}
        self.stops_at_failure = False
        self.fails_with_any_stage = False

    def run(self, script: list[Command], streams: Streams) -> int:
        status, joint, stages = 0, ";", []
        for command in script:
            stages.append(command)
            if command.joint == "|":
                continue
            if joint == ";" or (joint == "&&") == (status == 0):
                try:
                    status = self._run_pipeline(stages, streams)
                except _Exit as request:
                    return int(request.args[0])
                self.variables["?"] = str(status)
                if status and self.stops_at_failure and command.joint == ";":
                    break
            joint, stages = command.joint, []
        return status

    def _run_pipeline(self, stages: list[Command], outer: Streams) -> int:
        """Children run side by side. A file command runs to its end first, so what it writes goes through a file."""
        endings: list[Callable[[], int]] = []
        with contextlib.ExitStack() as cleanup:
            source = os.dup(outer[0])
            for stage in stages:
                with contextlib.ExitStack() as opened:
                    opened.callback(os.close, source)
                    streams = outer | {0: source}
                    words = [word for written in stage.words for word in expand(written, self._known())]
                    own = self._own_command(words, stage)
                    if stage is not stages[-1]:
                        source, streams[1] = _spool() if own else os.pipe()
                        opened.callback(os.close, streams[1])
                    may_raise = self.raises and stages[-1].joint != "||"
                    endings.append(self._start(stage, words, own, streams, opened, cleanup, may_raise))
                    if own and stage is not stages[-1]:
                        os.lseek(source, 0, os.SEEK_SET)
            statuses = [ending() for ending in endings]
        return next((status for status in reversed(statuses) if status or not self.fails_with_any_stage), 0)

    def _start(
        self,
        stage: Command,
        words: list[str],
        own: Callable[[], object] | None,
        streams: Streams,
        opened: contextlib.ExitStack,
        cleanup: contextlib.ExitStack,
        may_raise: bool,
    ) -> Callable[[], int]:
        """Returns the function that waits for its status."""
        usual_errors = streams[2]
        try:
            for redirect in stage.redirects:
                self._redirect(redirect, streams, opened)
            if own is None:
                return self._start_child(stage, words, streams, cleanup)
            with _streams_on(streams):
                result = own()
                if isinstance(result, str):
                    print(result)
            status = result if isinstance(result, int) else 0
        except (OSError, ValueError, commands.UsageError) as error:
            if may_raise and streams[2] == usual_errors:
                raise
            os.write(streams[2], f"{' '.join(words[:1])}: {error}\n".encode(errors="replace"))
            status = 1 if own else 127 if isinstance(error, FileNotFoundError) else 126
        return lambda: status

    def _start_child(
        self, stage: Command, words: list[str], streams: Streams, cleanup: contextlib.ExitStack
    ) -> Callable[[], int]:
        environment = self.environment | self._assigned(stage)
        arguments = finding.python_arguments(words[0], environment, os.getcwd()) + words[1:]
        pid = children.start({"arguments": arguments, "umask": -1}, environment, os.getcwd(), streams)
        cleanup.callback(host.js.signalChild, pid, 9)

        def wait() -> int:
            status = os.waitstatus_to_exitcode(children.waitpid(pid, 0)[1])
            return 128 - status if status < 0 else status

        return wait

    def _known(self) -> dict[str, str]:
        return self.environment | self.variables | {"PWD": os.getcwd()}

    def _assigned(self, stage: Command) -> dict[str, str]:
        pairs = (assignment.split("=", 1) for assignment in stage.assignments)
        return {name: expand(value, self._known(), splits=False)[0] for name, value in pairs}

    def _redirect(self, redirect: Redirect, streams: Streams, opened: contextlib.ExitStack) -> None:
        operator = redirect.operator.lstrip("&0123456789")
        given = redirect.operator.removesuffix(operator)
        [target] = expand(redirect.word, self._known(), splits=False)
        if operator == ">&" or target in ("/dev/stdout", "/dev/stderr"):
            number = {"1": 1, "2": 2, "/dev/stdout": 1, "/dev/stderr": 2}.get(target)
            if number is None:
                raise commands.UsageError(f"cannot redirect to &{target}")
            descriptor = streams[number]
        elif operator.startswith("<<"):
            descriptor, writer = _spool()
            opened.callback(os.close, descriptor)
            with open(writer, "w", encoding="utf-8") as file:
                file.write(
                    fill(redirect.document, self._known(), '"') if target == redirect.word else redirect.document
                )
            os.lseek(descriptor, 0, os.SEEK_SET)
        else:
            opened.callback(os.close, descriptor := os.open(target, _OPENING[operator], 0o666))
        for number in (1, 2) if given == "&" else [int(given) if given else int(operator.startswith(">"))]:
            streams[number] = descriptor

    def _own_command(self, words: list[str], stage: Command) -> Callable[[], object] | None:
        """None if it is for a child. The function returns a status, a line to print, or None."""
        if not words:
            return lambda: self._set(self._assigned(stage))
        name, arguments = words[0], words[1:]
        if (for_pip := _as_pip(words)) is not None:
            return lambda: pip.main(for_pip)
        if name in _COMMANDS:
            return lambda: _COMMANDS[name](arguments)
        return (lambda: self._do(name, arguments)) if name in _OWN else None

    def _set(self, values: dict[str, str]) -> None:
        for name, value in values.items():
            (self.environment if name in self.environment else self.variables)[name] = value

    def _do(self, name: str, arguments: list[str]) -> object:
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
                self.stops_at_failure |= "e" in arguments[0]
                self.fails_with_any_stage |= "o" in arguments[0]
            case ("which", [program]) | ("command", ["-v", program]):
                return finding.which(program, self.environment, os.getcwd()) or 1
            case _:
                raise commands.UsageError(f"{name} does not take {' '.join(arguments)!r} here")
        return None


def _spool() -> tuple[int, int]:
    """Two descriptors of a new file without a name, as `os.pipe` gives two of a pipe. They share one offset."""
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno()), os.dup(file.fileno())
