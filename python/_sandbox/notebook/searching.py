"""`grep` and `wc`, as GNU's have them. An option that one lacks is refused, never ignored."""

import collections
import contextlib
import fnmatch
import getopt
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import IO

from .commands import UsageError

_LONG = {
    "after-context=": "A",
    "before-context=": "B",
    "context=": "C",
    "max-count=": "m",
    "regexp=": "e",
    "count": "c",
    "extended-regexp": "E",
    "files-with-matches": "l",
    "files-without-match": "L",
    "fixed-strings": "F",
    "ignore-case": "i",
    "invert-match": "v",
    "line-number": "n",
    "only-matching": "o",
    "quiet": "q",
    "recursive": "r",
    "word-regexp": "w",
    "no-filename": "h",
    "with-filename": "H",
    "color=": "color",
    "exclude=": "exclude",
    "exclude-dir=": "exclude-dir",
    "include=": "include",
}
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "xdigit": "0-9a-fA-F",
}
_PATTERN_PART = re.compile(r"\[\^?\]?(?:\[:\w+:\]|[^\]])*\]|\\.|.", re.DOTALL)


def _options(name: str, words: list[str], short: str, long: dict[str, str]) -> tuple[dict[str, list[str]], list[str]]:
    """The values of each option by its short name, and the other words."""
    try:
        pairs, rest = getopt.gnu_getopt(words, short, list(long))
    except getopt.GetoptError as error:
        raise UsageError(f"{name}: {error.msg} here; use re, os or pathlib") from None
    options = collections.defaultdict(list)
    for option, value in pairs:
        bare = option.lstrip("-")
        options[long.get(bare, long.get(f"{bare}=", bare))].append(value)
    return dict(options), rest


def _translate(pattern: str, is_extended: bool) -> str:
    """From POSIX's syntax to Python's."""
    parts: list[str] = []
    for part in _PATTERN_PART.findall(pattern):
        is_first = not parts or parts[-1] in ("(", "|", "^")
        if part.startswith("[") and len(part) > 1:
            inner = re.sub(r"\[:(\w+):\]|[\\\[&~|]", lambda it: _CLASSES[it[1]] if it[1] else f"\\{it[0]}", part[1:-1])
            parts.append(f"[{inner}]")
        elif not is_extended and part[-1] in "(){}|+?":
            parts.append(part[-1] if len(part) > 1 else f"\\{part}")
        elif part in (r"\<", r"\>"):
            parts.append(r"\b(?=\w)" if part == r"\<" else r"\b(?<=\w)")
        elif len(part) > 1 and part[1].isalpha() and part[1] not in "bBsSwW":
            parts.append(part[1])
        elif (part == "*" and is_first) or (not is_extended and part == "^" and parts and parts[-1] not in ("(", "|")):
            parts.append(f"\\{part}")
        else:
            parts.append(part)
    if not is_extended:
        ends = [*parts[1:], ")"]
        parts = [
            r"\$" if part == "$" and after not in (")", "|") else part for part, after in zip(parts, ends, strict=False)
        ]
    return "".join(parts)


def _compile(patterns: list[str], options: dict[str, list[str]]) -> re.Pattern[str]:
    try:
        each = [line for pattern in patterns for line in pattern.split("\n")]
        if "P" not in options:
            each = [re.escape(line) if "F" in options else _translate(line, "E" in options) for line in each]
        frame = "^(?:{})$" if "x" in options else r"(?<!\w)(?:{})(?!\w)" if "w" in options else "{}"
        return re.compile(frame.format("|".join(each)), re.IGNORECASE if "i" in options else 0)
    except (re.error, KeyError) as error:
        raise UsageError(f"grep: the pattern is not valid: {error}") from None


def _is_named(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(os.path.basename(path), pattern.rstrip("/")) for pattern in patterns)


def _files(path: str, options: dict[str, list[str]]) -> Iterator[str]:
    """An empty `path` is the working folder, whose files are named without `./`."""
    if not ({"r", "R"} & options.keys() and os.path.isdir(path or ".")):
        if _is_named(path, options.get("include", "*")) and not _is_named(path, options.get("exclude", [])):
            yield path
        return
    for entry in sorted(os.scandir(path or "."), key=lambda entry: entry.name):
        is_left_out = entry.is_dir() and _is_named(entry.name, options.get("exclude-dir", []))
        if not is_left_out and (not entry.is_symlink() or ("R" in options and entry.is_file())):
            yield from _files(os.path.join(path, entry.name), options)


def _open(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")


class _Search:
    def __init__(self, pattern: re.Pattern[str], options: dict[str, list[str]], shows_names: bool) -> None:
        self.pattern, self.options, self.shows_names = pattern, options, shows_names
        self.before, self.after = (int(options.get(side, options.get("C", ["0"]))[-1]) for side in "BA")
        self.most = int(options.get("m", [sys.maxsize])[-1])
        self.has_shown = False

    def in_file(self, file: IO[bytes], name: str) -> bool:
        """Whether any line was chosen."""
        options = self.options
        is_binary = b"\0" in file.peek(1 << 15)  # type: ignore[attr-defined]
        if is_binary and "I" in options:
            return False
        is_silent = bool({"c", "l", "L", "q"} & options.keys())
        earlier = collections.deque[tuple[int, str]](maxlen=self.before)
        found, last_found, last_shown = 0, -sys.maxsize, -1
        for number, raw in enumerate(file, 1):
            line = raw.removesuffix(b"\n").decode(errors="surrogateescape")
            is_chosen = found < self.most and bool(self.pattern.search(line)) != ("v" in options)
            if is_chosen:
                found, last_found = found + 1, number
                if "c" not in options and (is_silent or is_binary):
                    break
            if not is_silent and number <= last_found + self.after:
                if {"A", "B", "C"} & options.keys() and self.has_shown and number - len(earlier) > last_shown + 1:
                    print("--")
                while earlier:
                    self._show(name, *earlier.popleft(), "-")
                self._show(name, number, line, ":" if is_chosen else "-")
                self.has_shown, last_shown = True, number
            elif found >= self.most:
                break
            else:
                earlier.append((number, line))
        self._sum_up(name, found, is_binary and not is_silent)
        return found > 0

    def _show(self, name: str, number: int, line: str, mark: str) -> None:
        label = f"{name}{mark}" * self.shows_names + f"{number}{mark}" * ("n" in self.options)
        matches = (match[0] for match in self.pattern.finditer(line) if match[0] and mark == ":")
        for text in matches if "o" in self.options else [line]:
            sys.stdout.write(f"{label}{text}\n")

    def _sum_up(self, name: str, found: int, is_binary: bool) -> None:
        if "q" in self.options:
            return
        if "l" in self.options or "L" in self.options:
            if bool(found) == ("l" in self.options):
                print(name)
        elif "c" in self.options:
            print(f"{name}:{found}" if self.shows_names else found)
        elif is_binary and found:
            print(f"grep: {name}: binary file matches", file=sys.stderr)


def grep(words: list[str]) -> int:
    words = ["--color=auto" if word == "--color" else word for word in words]
    options, paths = _options("grep", words, "A:B:C:EFHILPRce:hilm:noqrsvwx", _LONG)
    if "e" not in options and not paths:
        raise UsageError("write grep [OPTION...] PATTERN [PATH...]")
    pattern = _compile(options.get("e") or [paths.pop(0)], options)
    is_recursive = bool({"r", "R"} & options.keys())
    has_many = len(paths) > 1 or (is_recursive and os.path.isdir(paths[0] if paths else "."))
    search = _Search(pattern, options, "H" in options or (has_many and "h" not in options))
    has_found = has_failed = False
    for path in (file for given in paths or ["" if is_recursive else "-"] for file in _files(given, options)):
        try:
            with _open(path) as file:
                has_found |= search.in_file(file, "(standard input)" if path == "-" else path)
        except BrokenPipeError:
            raise
        except OSError as error:
            has_failed = True
            if "s" not in options:
                print(f"grep: {path}: {error.strerror}", file=sys.stderr)
        if has_found and "q" in options:
            return 0
    return 2 if has_failed else int(not has_found)


def _measure(file: IO[bytes], letters: str) -> list[int]:
    totals = dict.fromkeys("lwmc", 0)
    for line in file:
        totals["l"] += line.endswith(b"\n")
        totals["c"] += len(line)
        if "w" in letters or "m" in letters:
            totals["w"] += len(line.decode(errors="replace").split())
            totals["m"] += len(line.decode(errors="ignore"))
    return [totals[letter] for letter in letters]


def count(words: list[str]) -> int:
    """`wc`."""
    options, paths = _options("wc", words, "clmw", {"bytes": "c", "chars": "m", "lines": "l", "words": "w"})
    letters = "".join(letter for letter in "lwmc" if letter in options) or "lwc"
    rows, status = [], 0
    for path in paths or ["-"]:
        try:
            with _open(path) as file:
                rows.append((_measure(file, letters), path if paths else ""))
        except OSError as error:
            print(f"wc: {path}: {error.strerror}", file=sys.stderr)
            status = 1
    if len(paths) > 1:
        rows.append(([sum(figures[column] for figures, _ in rows) for column in range(len(letters))], "total"))
    size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
    width = 1 if len(letters) == 1 and len(paths) <= 1 else max(len(str(size)), 7 if "-" in (paths or ["-"]) else 1)
    for figures, name in rows:
        print(*(f"{figure:>{width}}" for figure in figures), *filter(None, [name]))
    return status
