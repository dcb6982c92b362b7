"""Parses and expands the commonly used part of the shell's language, for the built-in shell (shell.py).

Any other syntax is refused, never misread.
"""

import errno
import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\{\w+\}|[^\s'"\\|&;<>()`])+"""
_TOKEN = re.compile(
    r"(?P<blank>[ \t\r]+|\\\n|#[^\n]*)|(?P<redirect>\d?(?:<<-?|>>|>&|<|>)|&>>?)|(?P<separator>&&|\|\||[|;\n])"
    rf"|(?P<word>{_WORD})",
    re.DOTALL,
)
# Models leave out the quotes that a shell needs around `tabulate>=0.9`.
_REQUIREMENT = re.compile(r"[A-Za-z][\w.,\[\]-]*(?:[<>=!~]=?\d[\w.*+]*,?)+")
_VARIABLE = r"\$(?:(?P<name>[A-Za-z_]\w*|\?)|\{(?P<braced>\w+)\})"
_WORD_PART = re.compile(
    rf"""'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|\\(?P<escaped>.)|{_VARIABLE}|(?P<plain>.)""", re.DOTALL
)
_IN_QUOTES = re.compile(rf"""\\(?P<escaped>[$`"\\\n])|{_VARIABLE}""")
_UNSUPPORTED = re.compile(r"`|\$[('\d@*#!$]|\$\{(?!\w+\})")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_KEYWORDS = ("!", "{", "case", "for", "function", "if", "until", "while")


@dataclass
class Redirect:
    """A redirection, such as `> out.txt`."""

    # The operator with its descriptor, such as `>` or `2>&`.
    operator: str
    word: str
    # For `<<`, the lines up to the delimiter.
    here_document: str = ""


@dataclass
class Command:
    """One simple command. Its words are as they were written, with quotes and variables not yet expanded."""

    assignments: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    # The operator between this command and the next: `|`, `&&`, `||` or `;`.
    separator: str = ";"


def _unsupported_error(what: str) -> OSError:
    reason = (
        f"this sandbox cannot start programs such as a shell, and its stand-in does not take {what}. "
        "Do that in Python, or for !command, start the server with --terminal sandboxed"
    )
    return OSError(errno.ENOTSUP, reason)


def parse(text: str) -> list[Command]:
    """Returns the commands of a script. Raises OSError for unsupported syntax."""
    commands, position = [Command()], 0
    # The redirection whose word is yet to come, and the redirections whose here-document is yet to come.
    pending: Redirect | None = None
    awaiting_document: list[Redirect] = []
    while position < len(text):
        command = commands[-1]
        if "install" in command.words and (requirement := _REQUIREMENT.match(text, position)):
            command.words.append(f"'{requirement[0]}'")
            position = requirement.end()
            continue
        token = _TOKEN.match(text, position)
        if not token or (pending and token.lastgroup not in ("blank", "word")):
            raise _unsupported_error(repr(text[position:][:20]))
        position, word = token.end(), token[0]
        if token["word"]:
            _check_word(word)
        if token["redirect"]:
            command.redirects.append(pending := Redirect(word, ""))
            awaiting_document += [pending] if "<<" in word else []
        elif token["word"] and pending:
            pending.word, pending = word, None
        elif token["word"] and not command.words and word in _KEYWORDS:
            raise _unsupported_error(repr(word))
        elif token["word"]:
            (command.assignments if not command.words and _ASSIGNMENT.match(word) else command.words).append(word)
        elif token["separator"]:
            while word == "\n" and awaiting_document:
                position = _read_here_document(awaiting_document.pop(0), text, position)
            if command != Command():
                command.separator = word.replace("\n", ";")
                commands.append(Command())
            elif word != "\n":
                raise _unsupported_error(f"{word!r} with no command before it")
    if (
        pending
        or awaiting_document
        or (commands[-1] == Command() and len(commands) > 1 and commands[-2].separator != ";")
    ):
        raise _unsupported_error("a command that is unfinished")
    return [command for command in commands if command != Command()]


def _check_word(word: str) -> None:
    """Raises if a word uses an unsupported expansion, such as `$(...)`, `$1` or `{a,b}`."""
    for part in _WORD_PART.finditer(word):
        expandable = (
            part["double"] if part["double"] is not None else word[part.start() :][:3] if part["plain"] == "$" else ""
        )
        if found := _UNSUPPORTED.search(re.sub(r"\\.|\$'" if part["double"] else r"\\.", "", expandable)):
            raise _unsupported_error(repr(found[0]))
    if re.search(r"\{[^{}]*(?:,|\.\.)[^{}]*\}", "".join(part["plain"] or "" for part in _WORD_PART.finditer(word))):
        raise _unsupported_error("braces")


def _read_here_document(redirect: Redirect, text: str, position: int) -> int:
    """Reads the here-document at `position` into `redirect`, and returns the position after its delimiter."""
    delimiter = "".join(expand(redirect.word, {}, splits=False))
    for line in text[position:].splitlines(keepends=True):
        position += len(line)
        kept = line.lstrip("\t") if redirect.operator.endswith("-") else line
        if kept.rstrip("\r\n") == delimiter:
            break
        redirect.here_document += kept
    if delimiter == redirect.word and (found := re.search(r"(?<!\\)(?:`|\$\()", redirect.here_document)):
        raise _unsupported_error(repr(found[0]))
    return position


def expand_quoted(text: str, variables: Mapping[str, str], keeps_escaped: str = "") -> str:
    """Expands variables and escapes as between double quotes.

    A backslash stays before a character of `keeps_escaped`.
    """

    def value(part: re.Match[str]) -> str:
        if escaped := part["escaped"]:
            return part[0] if escaped in keeps_escaped else escaped.replace("\n", "")
        return variables.get(part["name"] or part["braced"], "")

    return _IN_QUOTES.sub(value, text)


def _pieces(word: str, variables: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Yields the expanded pieces of a word, each with whether it was quoted."""
    if word.partition("/")[0] == "~":
        yield variables.get("HOME", "~"), True
        word = word[1:]
    for part in _WORD_PART.finditer(word):
        if name := part["name"] or part["braced"]:
            yield variables.get(name, ""), False
        elif part["double"] is not None:
            yield expand_quoted(part["double"], variables), True
        else:
            yield part["plain"] or part["single"] or (part["escaped"] or "").replace("\n", ""), not part["plain"]


def expand(word: str, variables: Mapping[str, str], splits: bool = True) -> list[str]:
    """Expands a word into arguments.

    Unless `splits`, the result is one string, whatever spaces and wildcards it has.
    """
    pieces = list(_pieces(word, variables))
    if not splits:
        return ["".join(text for text, _ in pieces)]
    # Each field (a resulting argument) as literal text and as a glob pattern. None is a field that has not begun.
    fields: list[tuple[str, str] | None] = [None]
    for piece, is_quoted in pieces:
        for index, text in enumerate([piece] if is_quoted else re.split(r"\s+", piece)):
            fields += [None] if index else []
            if text or is_quoted:
                literal, pattern = fields[-1] or ("", "")
                fields[-1] = literal + text, pattern + (glob.escape(text) if is_quoted else text)
    words = []
    for literal, pattern in filter(None, fields):
        has_wildcard = pattern != glob.escape(literal) and not os.path.lexists(literal)
        words += (sorted(glob.glob(pattern)) if has_wildcard else []) or [literal]
    return words
