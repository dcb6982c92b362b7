"""Stand-ins for the shell's file commands. An option that one lacks is refused, never ignored."""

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

type Command = Callable[[list[str]], object]

_SHORT = {"--all": "-a", "--append": "-a", "--force": "-f", "--parents": "-p", "--recursive": "-r"}


class UsageError(Exception):
    # A traceback then shows the name alone.
    __module__ = "builtins"


def split(name: str, words: list[str], known: str) -> tuple[set[str], list[str]]:
    """The options' letters, and the paths with their patterns worked out."""
    letters, paths = set[str](), []
    for word in words:
        if not re.match(r"-.", word):
            pattern = os.path.expanduser(word)
            paths += [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern)) or [pattern]
        elif (given := set(_SHORT.get(word, word)[1:])) <= set(known):
            letters |= given
        else:
            raise UsageError(f"{name} has no option {word} here; use os, shutil or pathlib")
    return letters, paths


def _ls(words: list[str]) -> None:
    options, paths = split("ls", words, "1AFahl")
    for path in paths or ["."]:
        folder, names = (path, sorted(os.listdir(path))) if os.path.isdir(path) else ("", [path])
        if folder and len(paths) > 1:
            print(f"{folder}:")
        for name in (name for name in names if not folder or not name.startswith(".") or options & {"a", "A"}):
            size = os.lstat(full := os.path.join(folder, name)).st_size
            print(f"{size:>12} " * ("l" in options) + name + "/" * (bool(options & {"F", "l"}) and os.path.isdir(full)))


def _texts(paths: list[str]) -> Iterator[TextIO]:
    """With no path, standard input."""
    for path in paths:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
            yield file
    if not paths:
        yield sys.stdin


def _cat(words: list[str]) -> None:
    numbered, paths = split("cat", words, "n")
    lines = itertools.chain.from_iterable(_texts(paths))
    for batch in itertools.batched(
        (f"{n:>6}\t{line}" for n, line in enumerate(lines, 1)) if numbered else lines, 1000, strict=False
    ):
        sys.stdout.write("".join(batch))


def _echo(words: list[str]) -> None:
    if words and re.fullmatch(r"-[nE]*e[neE]*", words[0]):
        raise UsageError("echo has no option -e here; use print")
    has_no_end = words[:1] == ["-n"]
    sys.stdout.write(" ".join(words[has_no_end:]) + ("" if has_no_end else "\n"))


def _lines(name: str, select: Callable[[Iterable[str], int], Iterable[str]]) -> Command:
    def command(words: list[str]) -> None:
        if not (parts := re.fullmatch(r"(?:-(?:n ?)?(\d+)(?: |$))?([^-].*|)", shlex.join(words))):
            raise UsageError(f"write {name} [-n LINES] PATH")
        for file in _texts(split(name, shlex.split(parts[2]), "")[1]):
            sys.stdout.write("".join(select(file, int(parts[1] or 10))))

    return command


def _mkdir(words: list[str]) -> None:
    parents, paths = split("mkdir", words, "p")
    for path in paths:
        os.makedirs(path, exist_ok=bool(parents))


def _rm(words: list[str]) -> None:
    options, paths = split("rm", words, "Rfr")
    for path in paths:
        if os.path.isdir(path) and not os.path.islink(path) and options & {"r", "R"}:
            shutil.rmtree(path)
        elif os.path.lexists(path) or "f" not in options:
            os.remove(path)


def _pairs(paths: list[str]) -> list[tuple[str, str]]:
    """Each source, and the path that it will have."""
    *sources, target = paths or [""]
    if not sources or (len(sources) > 1 and not os.path.isdir(target)):
        raise UsageError("give a source and a target, or several sources and a folder")
    if not os.path.isdir(target):
        return [(sources[0], target)]
    return [(source, os.path.join(target, os.path.basename(source.rstrip("/")))) for source in sources]


def _cp(words: list[str]) -> None:
    options, paths = split("cp", words, "Rfr")
    for source, target in _pairs(paths):
        if os.path.isdir(source) and options & {"r", "R"}:
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)


def _mv(words: list[str]) -> None:
    for source, target in _pairs(split("mv", words, "f")[1]):
        if os.path.isdir(target):
            raise UsageError(f"{target} is a folder that exists already")
        shutil.move(source, target)


COMMANDS: dict[str, Command] = {
    "cat": _cat,
    "cp": _cp,
    "echo": _echo,
    "head": _lines("head", itertools.islice),
    "ls": _ls,
    "mkdir": _mkdir,
    "mv": _mv,
    "pwd": lambda _: os.getcwd(),
    "rm": _rm,
    "tail": _lines("tail", collections.deque),
}
