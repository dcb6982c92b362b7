"""The `grep` and `wc` commands of the built-in shell (programs/shell.py).

They follow GNU's. An unsupported option is refused, never ignored.
"""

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

# grep's long options as `getopt` spells them, each with its key in the parsed options.
_GREP_LONG_OPTIONS = {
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
_CHARACTER_CLASSES = {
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
# A bracket expression, an escaped character, or any other character.
_PATTERN_PART = re.compile(r"\[\^?\]?(?:\[:\w+:\]|[^\]])*\]|\\.|.", re.DOTALL)


def _parse_options(
    name: str, words: list[str], short: str, long: dict[str, str]
) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the values of each option by its short name, and the words that are not options."""
    try:
        pairs, rest = getopt.gnu_getopt(words, short, list(long))
    except getopt.GetoptError as error:
        raise UsageError(f"{name}: {error.msg} here; use re, os or pathlib") from None
    options = collections.defaultdict(list)
    for option, value in pairs:
        bare = option.lstrip("-")
        options[long.get(bare, long.get(f"{bare}=", bare))].append(value)
    return dict(options), rest


def _translate_posix_regex(pattern: str, is_extended: bool) -> str:
    """Translates a POSIX regular expression, basic or extended, into Python's syntax."""
    parts: list[str] = []
    for part in _PATTERN_PART.findall(pattern):
        is_first = not parts or parts[-1] in ("(", "|", "^")
        if part.startswith("[") and len(part) > 1:
            inner = re.sub(
                r"\[:(\w+):\]|[\\\[&~|]",
                lambda match: _CHARACTER_CLASSES[match[1]] if match[1] else f"\\{match[0]}",
                part[1:-1],
            )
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
        next_parts = [*parts[1:], ")"]
        parts = [
            r"\$" if part == "$" and next_part not in (")", "|") else part
            for part, next_part in zip(parts, next_parts, strict=False)
        ]
    return "".join(parts)


def _compile(patterns: list[str], options: dict[str, list[str]]) -> re.Pattern[str]:
    try:
        alternatives = [line for pattern in patterns for line in pattern.split("\n")]
        if "P" not in options:
            alternatives = [
                re.escape(line) if "F" in options else _translate_posix_regex(line, "E" in options)
                for line in alternatives
            ]
        wrapper = "^(?:{})$" if "x" in options else r"(?<!\w)(?:{})(?!\w)" if "w" in options else "{}"
        return re.compile(wrapper.format("|".join(alternatives)), re.IGNORECASE if "i" in options else 0)
    except (re.error, KeyError) as error:
        raise UsageError(f"grep: the pattern is not valid: {error}") from None


def _name_matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(os.path.basename(path), pattern.rstrip("/")) for pattern in patterns)


def _files_to_search(path: str, options: dict[str, list[str]]) -> Iterator[str]:
    """Yields the files to search at `path`.

    An empty `path` is the working folder, whose files are named without `./`.
    """
    if not ({"r", "R"} & options.keys() and os.path.isdir(path or ".")):
        if _name_matches(path, options.get("include", "*")) and not _name_matches(path, options.get("exclude", [])):
            yield path
        return
    for entry in sorted(os.scandir(path or "."), key=lambda entry: entry.name):
        is_left_out = entry.is_dir() and _name_matches(entry.name, options.get("exclude-dir", []))
        if not is_left_out and (not entry.is_symlink() or ("R" in options and entry.is_file())):
            yield from _files_to_search(os.path.join(path, entry.name), options)


def _open(path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")


class _Search:
    """One run of `grep`, over any number of files."""

    def __init__(self, pattern: re.Pattern[str], options: dict[str, list[str]], shows_names: bool) -> None:
        self.pattern, self.options, self.shows_names = pattern, options, shows_names
        self.lines_before, self.lines_after = (int(options.get(side, options.get("C", ["0"]))[-1]) for side in "BA")
        self.max_count = int(options.get("m", [sys.maxsize])[-1])
        self.has_printed = False

    def search_file(self, file: IO[bytes], name: str) -> bool:
        """Searches one file and prints the results. Returns whether any line was selected."""
        options = self.options
        is_binary = b"\0" in file.peek(1 << 15)  # type: ignore[attr-defined]
        if is_binary and "I" in options:
            return False
        is_silent = bool({"c", "l", "L", "q"} & options.keys())
        context_before = collections.deque[tuple[int, str]](maxlen=self.lines_before)
        found, last_found, last_printed = 0, -sys.maxsize, -1
        for number, raw in enumerate(file, 1):
            line = raw.removesuffix(b"\n").decode(errors="surrogateescape")
            is_selected = found < self.max_count and bool(self.pattern.search(line)) != ("v" in options)
            if is_selected:
                found, last_found = found + 1, number
                if "c" not in options and (is_silent or is_binary):
                    break
            if not is_silent and number <= last_found + self.lines_after:
                if (
                    {"A", "B", "C"} & options.keys()
                    and self.has_printed
                    and number - len(context_before) > last_printed + 1
                ):
                    print("--")
                while context_before:
                    self._print_line(name, *context_before.popleft(), "-")
                self._print_line(name, number, line, ":" if is_selected else "-")
                self.has_printed, last_printed = True, number
            elif found >= self.max_count:
                break
            else:
                context_before.append((number, line))
        self._print_summary(name, found, is_binary and not is_silent)
        return found > 0

    def _print_line(self, name: str, number: int, line: str, separator: str) -> None:
        """Prints a line. `separator` is ":" for a selected line and "-" for a line of context."""
        label = f"{name}{separator}" * self.shows_names + f"{number}{separator}" * ("n" in self.options)
        matches = (match[0] for match in self.pattern.finditer(line) if match[0] and separator == ":")
        for text in matches if "o" in self.options else [line]:
            sys.stdout.write(f"{label}{text}\n")

    def _print_summary(self, name: str, found: int, is_binary: bool) -> None:
        """Prints the result for a whole file: its name, its count of lines, or that a binary file matches."""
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
    """Runs `grep`, and returns its exit status."""
    words = ["--color=auto" if word == "--color" else word for word in words]
    options, paths = _parse_options("grep", words, "A:B:C:EFHILPRce:hilm:noqrsvwx", _GREP_LONG_OPTIONS)
    if "e" not in options and not paths:
        raise UsageError("write grep [OPTION...] PATTERN [PATH...]")
    pattern = _compile(options.get("e") or [paths.pop(0)], options)
    is_recursive = bool({"r", "R"} & options.keys())
    has_many = len(paths) > 1 or (is_recursive and os.path.isdir(paths[0] if paths else "."))
    search = _Search(pattern, options, "H" in options or (has_many and "h" not in options))
    has_found = has_failed = False
    for path in (file for given in paths or ["" if is_recursive else "-"] for file in _files_to_search(given, options)):
        try:
            with _open(path) as file:
                has_found |= search.search_file(file, "(standard input)" if path == "-" else path)
        except BrokenPipeError:
            raise
        except OSError as error:
            has_failed = True
            if "s" not in options:
                print(f"grep: {path}: {error.strerror}", file=sys.stderr)
        if has_found and "q" in options:
            return 0
    return 2 if has_failed else int(not has_found)


def _count_file(file: IO[bytes], letters: str) -> list[int]:
    """Returns the count for each of `letters`, which are `wc`'s options."""
    totals = dict.fromkeys("lwmc", 0)
    for line in file:
        totals["l"] += line.endswith(b"\n")
        totals["c"] += len(line)
        if "w" in letters or "m" in letters:
            totals["w"] += len(line.decode(errors="replace").split())
            totals["m"] += len(line.decode(errors="ignore"))
    return [totals[letter] for letter in letters]


def wc(words: list[str]) -> int:
    """Runs `wc`, and returns its exit status."""
    options, paths = _parse_options("wc", words, "clmw", {"bytes": "c", "chars": "m", "lines": "l", "words": "w"})
    letters = "".join(letter for letter in "lwmc" if letter in options) or "lwc"
    rows, status = [], 0
    for path in paths or ["-"]:
        try:
            with _open(path) as file:
                rows.append((_count_file(file, letters), path if paths else ""))
        except OSError as error:
            print(f"wc: {path}: {error.strerror}", file=sys.stderr)
            status = 1
    if len(paths) > 1:
        rows.append(([sum(counts[column] for counts, _ in rows) for column in range(len(letters))], "total"))
    size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
    width = 1 if len(letters) == 1 and len(paths) <= 1 else max(len(str(size)), 7 if "-" in (paths or ["-"]) else 1)
    for counts, name in rows:
        print(*(f"{total:>{width}}" for total in counts), *filter(None, [name]))
    return status
