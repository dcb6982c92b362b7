"""Python versions of the shell's file commands (`ls`, `cat`, `cp` and others).

magics.py offers them as line magics, and programs/shell.py as shell commands. An unsupported option is refused, never
ignored.
"""

import collections
import glob
import itertools
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

# Takes the command's arguments.
type Command = Callable[[list[str]], object]

_LONG_TO_SHORT_OPTIONS = {"--all": "-a", "--append": "-a", "--force": "-f", "--parents": "-p", "--recursive": "-r"}


# A magic or a command was given arguments that it does not take.
class UsageError(Exception):
    # With this module, a traceback shows the class's name alone.
    __module__ = "builtins"


def parse_arguments(name: str, words: list[str], allowed_letters: str) -> tuple[set[str], list[str]]:
    """Returns the option letters among `words`, and the other words as paths with `~` and wildcards expanded.

    Raises UsageError for an option whose letter is not in `allowed_letters`.
    """
    letters, paths = set[str](), []
    for word in words:
        if not re.match(r"-.", word):
            pattern = os.path.expanduser(word)
            paths += [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern)) or [pattern]
        elif (given := set(_LONG_TO_SHORT_OPTIONS.get(word, word)[1:])) <= set(allowed_letters):
            letters |= given
        else:
            raise UsageError(f"{name} has no option {word} here; use os, shutil or pathlib")
    return letters, paths


def _ls(words: list[str]) -> None:
    options, paths = parse_arguments("ls", words, "1AFahl")
    for path in paths or ["."]:
        folder, names = (path, sorted(os.listdir(path))) if os.path.isdir(path) else ("", [path])
        if folder and len(paths) > 1:
            print(f"{folder}:")
        for name in (name for name in names if not folder or not name.startswith(".") or options & {"a", "A"}):
            size = os.lstat(full_path := os.path.join(folder, name)).st_size
            size_column = f"{size:>12} " if "l" in options else ""
            suffix = "/" if options & {"F", "l"} and os.path.isdir(full_path) else ""
            print(size_column + name + suffix)


def _open_inputs(paths: list[str]) -> Iterator[TextIO]:
    """Opens each file in turn as text. Yields standard input if there are no paths."""
    for path in paths:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
            yield file
    if not paths:
        yield sys.stdin


def _cat(words: list[str]) -> None:
    numbered, paths = parse_arguments("cat", words, "n")
    lines = itertools.chain.from_iterable(_open_inputs(paths))
    output_lines = (f"{n:>6}\t{line}" for n, line in enumerate(lines, 1)) if numbered else lines
    for batch in itertools.batched(output_lines, 1000, strict=False):
        sys.stdout.write("".join(batch))


def _echo(words: list[str]) -> None:
    if words and re.fullmatch(r"-[nE]*e[neE]*", words[0]):
        raise UsageError("echo has no option -e here; use print")
    omits_newline = words[:1] == ["-n"]
    sys.stdout.write(" ".join(words[omits_newline:]) + ("" if omits_newline else "\n"))


def _head_or_tail(name: str, select: Callable[[Iterable[str], int], Iterable[str]]) -> Command:
    """Builds `head` or `tail`. `select` takes a file's lines and a count, and returns the lines to print."""

    def command(words: list[str]) -> None:
        if not (parts := re.fullmatch(r"(?:-(?:n ?)?(\d+)(?: |$))?([^-].*|)", shlex.join(words))):
            raise UsageError(f"write {name} [-n LINES] PATH")
        for file in _open_inputs(parse_arguments(name, shlex.split(parts[2]), "")[1]):
            sys.stdout.write("".join(select(file, int(parts[1] or 10))))

    return command


def _mkdir(words: list[str]) -> None:
    parents, paths = parse_arguments("mkdir", words, "p")
    for path in paths:
        os.makedirs(path, exist_ok=bool(parents))


def _rm(words: list[str]) -> None:
    options, paths = parse_arguments("rm", words, "Rfr")
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path) and options & {"r", "R"}:
            shutil.rmtree(path)
        elif os.path.lexists(path) or "f" not in options:
            os.remove(path)


def _sources_and_targets(paths: list[str]) -> list[tuple[str, str]]:
    """Returns each source of `cp` or `mv`, with the path that it is copied or moved to."""
    *sources, target = paths or [""]
    if not sources or (len(sources) > 1 and not os.path.isdir(target)):
        raise UsageError("give a source and a target, or several sources and a folder")
    if not os.path.isdir(target):
        return [(sources[0], target)]
    return [(source, os.path.join(target, os.path.basename(source.rstrip("/")))) for source in sources]


def _cp(words: list[str]) -> None:
    options, paths = parse_arguments("cp", words, "Rfr")
    for source, target in _sources_and_targets(paths):
        if os.path.isdir(source) and options & {"r", "R"}:
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)


def _mv(words: list[str]) -> None:
    for source, target in _sources_and_targets(parse_arguments("mv", words, "f")[1]):
        if os.path.isdir(target):
            raise UsageError(f"{target} is a folder that exists already")
        shutil.move(source, target)


COMMANDS: dict[str, Command] = {
    "cat": _cat,
    "cp": _cp,
    "echo": _echo,
    "head": _head_or_tail("head", itertools.islice),
    "ls": _ls,
    "mkdir": _mkdir,
    "mv": _mv,
    "pwd": lambda _: os.getcwd(),
    "rm": _rm,
    "tail": _head_or_tail("tail", collections.deque),
}
