"""`find`, as GNU's has it, but in the order of names. A test that it lacks is refused, never ignored."""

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

_KINDS = {"d": stat.S_ISDIR, "f": stat.S_ISREG, "l": stat.S_ISLNK}
_UNITS = {"": 512, "c": 1, "k": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_PERIODS = {"-mmin": 60, "-mtime": 24 * 3600}


@dataclass
class _Visit:
    path: str
    status: os.stat_result
    is_pruned: bool = False


type _Test = Callable[[_Visit], object]


def _comparison(text: str) -> tuple[Callable[[int], bool], str]:
    """For `+N`, `-N` or `N`. Also returns the unit after it."""
    if not (parts := re.fullmatch(r"([+-]?)(\d+)([ckMG]?)", text)):
        raise UsageError(f"find: {text} is no number")
    sign, bound = {"+": 1, "-": -1, "": 0}[parts[1]], int(parts[2])
    return lambda value: (value > bound) - (value < bound) == sign, parts[3]


def _print(visit: _Visit) -> bool:
    sys.stdout.write(f"{visit.path}\n")
    return True


def _prune(visit: _Visit) -> bool:
    visit.is_pruned = True
    return True


def _is_empty(visit: _Visit) -> bool:
    mode = visit.status.st_mode
    return not os.listdir(visit.path) if stat.S_ISDIR(mode) else stat.S_ISREG(mode) and not visit.status.st_size


class _Expression:
    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.depths = {"-mindepth": 0, "-maxdepth": sys.maxsize}
        self.prints = False
        self.test = self._any() if words else lambda _: True
        if words:
            raise UsageError(f"find: {words[0]} is out of place")

    def _take(self) -> str:
        if not self.words:
            raise UsageError("find: the expression is unfinished")
        return self.words.pop(0)

    def _any(self) -> _Test:
        choices = [self._all()]
        while self.words[:1] in (["-o"], ["-or"]):
            self._take()
            choices.append(self._all())
        return lambda visit: any(choice(visit) for choice in choices)

    def _all(self) -> _Test:
        tests = [self._one()]
        while self.words and self.words[0] not in ("-o", "-or", ")"):
            if self.words[0] in ("-a", "-and"):
                self._take()
            tests.append(self._one())
        return lambda visit: all(test(visit) for test in tests)

    def _one(self) -> _Test:
        match word := self._take():
            case "(":
                inner = self._any()
                self._take()
                return inner
            case "!" | "-not":
                negated = self._one()
                return lambda visit: not negated(visit)
            case "-name" | "-iname" | "-path" | "-ipath":
                flags = re.IGNORECASE if word.startswith("-i") else 0
                pattern = re.compile(fnmatch.translate(self._take()), flags)
                return lambda visit: pattern.match(
                    visit.path if "path" in word else os.path.basename(visit.path.rstrip("/"))
                )
            case "-type" if self.words[:1] and self.words[0] in _KINDS:
                is_kind = _KINDS[self._take()]
                return lambda visit: is_kind(visit.status.st_mode)
            case "-size":
                fits, unit = _comparison(self._take())
                return lambda visit: fits(math.ceil(visit.status.st_size / _UNITS[unit]))
            case "-mmin" | "-mtime":
                fits, _ = _comparison(self._take())
                return lambda visit: fits(int((time.time() - visit.status.st_mtime) // _PERIODS[word]))
            case "-maxdepth" | "-mindepth":
                self.depths[word] = int(self._take())
                return lambda _: True
            case "-print" | "-prune" | "-empty":
                self.prints |= word == "-print"
                return {"-print": _print, "-prune": _prune, "-empty": _is_empty}[word]
            case _:
                raise UsageError(f"find has no {word} here; use os.walk or pathlib")

    def walk(self, path: str, depth: int) -> bool:
        """False if anything could not be read."""
        try:
            visit = _Visit(path, os.lstat(path))
            if depth >= self.depths["-mindepth"] and self.test(visit) and not self.prints:
                _print(visit)
            goes_in = stat.S_ISDIR(visit.status.st_mode) and not visit.is_pruned and depth < self.depths["-maxdepth"]
            names = sorted(os.listdir(path)) if goes_in else []
        except BrokenPipeError:
            raise
        except OSError as error:
            print(f"find: {path!r}: {error.strerror}", file=sys.stderr)
            return False
        outcomes = [self.walk(os.path.join(path, name), depth + 1) for name in names]
        return all(outcomes)


def find(words: list[str]) -> int:
    count = next((place for place, word in enumerate(words) if word.startswith("-") or word in ("(", "!")), len(words))
    expression = _Expression(words[count:])
    outcomes = [expression.walk(path, 0) for path in words[:count] or ["."]]
    return int(not all(outcomes))
