"""The `find` command of the built-in shell (programs/shell.py).

It follows GNU find, but visits files in the order of their names. An unsupported test is refused, never ignored.
"""

import fnmatch
import math
import os
import re
import stat
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from .commands import UsageError

_FILE_TYPE_TESTS = {"d": stat.S_ISDIR, "f": stat.S_ISREG, "l": stat.S_ISLNK}
_UNIT_BYTES = {"": 512, "c": 1, "k": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_PERIOD_SECONDS = {"-mmin": 60, "-mtime": 24 * 3600}


@dataclass
class _FoundFile:
    """A file or folder that the walk has reached."""

    path: str
    status: os.stat_result
    is_pruned: bool = False


type _Test = Callable[[_FoundFile], object]


def _parse_comparison(text: str) -> tuple[Callable[[int], bool], str]:
    """Parses `+N`, `-N` or `N`. Returns a test for more than, less than or exactly N, and the unit after N."""
    if not (parts := re.fullmatch(r"([+-]?)(\d+)([ckMG]?)", text)):
        raise UsageError(f"find: {text} is no number")
    sign, bound = {"+": 1, "-": -1, "": 0}[parts[1]], int(parts[2])
    return lambda value: (value > bound) - (value < bound) == sign, parts[3]


def _print(file: _FoundFile) -> bool:
    sys.stdout.write(f"{file.path}\n")
    return True


def _prune(file: _FoundFile) -> bool:
    file.is_pruned = True
    return True


def _is_empty(file: _FoundFile) -> bool:
    mode = file.status.st_mode
    return not os.listdir(file.path) if stat.S_ISDIR(mode) else stat.S_ISREG(mode) and not file.status.st_size


class _Expression:
    """A `find` expression, which the constructor parses by recursive descent."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.depths = {"-mindepth": 0, "-maxdepth": sys.maxsize}
        # Without an explicit `-print`, `walk` prints each match.
        self.has_print_action = False
        self.test = self._parse_or() if words else lambda _: True
        if words:
            raise UsageError(f"find: {words[0]} is out of place")

    def _next_word(self) -> str:
        if not self.words:
            raise UsageError("find: the expression is unfinished")
        return self.words.pop(0)

    def _parse_or(self) -> _Test:
        alternatives = [self._parse_and()]
        while self.words[:1] in (["-o"], ["-or"]):
            self._next_word()
            alternatives.append(self._parse_and())
        return lambda file: any(alternative(file) for alternative in alternatives)

    def _parse_and(self) -> _Test:
        tests = [self._parse_primary()]
        while self.words and self.words[0] not in ("-o", "-or", ")"):
            if self.words[0] in ("-a", "-and"):
                self._next_word()
            tests.append(self._parse_primary())
        return lambda file: all(test(file) for test in tests)

    def _parse_primary(self) -> _Test:
        match word := self._next_word():
            case "(":
                inner = self._parse_or()
                self._next_word()
                return inner
            case "!" | "-not":
                negated = self._parse_primary()
                return lambda file: not negated(file)
            case "-name" | "-iname" | "-path" | "-ipath":
                flags = re.IGNORECASE if word.startswith("-i") else 0
                pattern = re.compile(fnmatch.translate(self._next_word()), flags)
                return lambda file: pattern.match(
                    file.path if "path" in word else os.path.basename(file.path.rstrip("/"))
                )
            case "-type" if self.words[:1] and self.words[0] in _FILE_TYPE_TESTS:
                is_file_type = _FILE_TYPE_TESTS[self._next_word()]
                return lambda file: is_file_type(file.status.st_mode)
            case "-size":
                is_in_range, unit = _parse_comparison(self._next_word())
                return lambda file: is_in_range(math.ceil(file.status.st_size / _UNIT_BYTES[unit]))
            case "-mmin" | "-mtime":
                is_in_range, _ = _parse_comparison(self._next_word())
                return lambda file: is_in_range(int((time.time() - file.status.st_mtime) // _PERIOD_SECONDS[word]))
            case "-maxdepth" | "-mindepth":
                self.depths[word] = int(self._next_word())
                return lambda _: True
            case "-print" | "-prune" | "-empty":
                self.has_print_action |= word == "-print"
                return {"-print": _print, "-prune": _prune, "-empty": _is_empty}[word]
            case _:
                raise UsageError(f"find has no {word} here; use os.walk or pathlib")

    def walk(self, path: str, depth: int) -> bool:
        """Applies the expression to `path` and all below it. Returns False if anything could not be read."""
        try:
            file = _FoundFile(path, os.lstat(path))
            if depth >= self.depths["-mindepth"] and self.test(file) and not self.has_print_action:
                _print(file)
            descends = stat.S_ISDIR(file.status.st_mode) and not file.is_pruned and depth < self.depths["-maxdepth"]
            names = sorted(os.listdir(path)) if descends else []
        except BrokenPipeError:
            raise
        except OSError as error:
            print(f"find: {path!r}: {error.strerror}", file=sys.stderr)
            return False
        outcomes = [self.walk(os.path.join(path, name), depth + 1) for name in names]
        return all(outcomes)


def find(words: list[str]) -> int:
    """Runs `find`, and returns its exit status."""
    path_count = next(
        (index for index, word in enumerate(words) if word.startswith("-") or word in ("(", "!")), len(words)
    )
    expression = _Expression(words[path_count:])
    outcomes = [expression.walk(path, 0) for path in words[:path_count] or ["."]]
    return int(not all(outcomes))
