"""Turns `%magic`, `%%magic`, `!command` and `name?` into calls, keeping every line's number."""

import ast
import re
from collections.abc import Callable

_MODULE = '__import__("_sandbox.notebook.magics", fromlist=["_"])'
_LINE = re.compile(r"(?P<before>\s*(?:[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?)(?:%(?P<name>\w+)|!)(?P<rest>.*)")
_HELP = re.compile(r"^(\s*)(?:\?\??([\w.]+)|([\w.]+)\?\??)\s*$")
_FIRST_INDENT = re.compile(r"(?m)^[ \t]*(?=[^\s#])")
_FIRST_PROMPT = re.compile(r">>>(?: |$)|In \[\d*\]: ")
_PROMPT = re.compile(r"(?:>>>|\.\.\.|In \[\d*\]:| {3,}\.\.\.:)(?: |$)")
_CELL = re.compile(r"(?P<before>(?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(?P<name>\w+)(?P<rest>.*)\n?(?P<body>(?s:.*))")


def without_margins(text: str) -> str:
    """A cell that was copied from a document or a session may be indented throughout, or have prompts."""
    if not (first := _FIRST_INDENT.search(text)):
        return text
    if first[0]:
        text = "\n".join(line.removeprefix(first[0]) for line in text.split("\n"))
    if _FIRST_PROMPT.match(first.string[first.end() :].partition("\n")[0]):
        text = "\n".join(line[prompt.end() :] if (prompt := _PROMPT.match(line)) else line for line in text.split("\n"))
    return text


def _help_magic(match: re.Match[str]) -> str:
    return f"{match[1]}%{'pinfo2' if '??' in match[0] else 'pinfo'} {match[2] or match[3]}"


def parse(text: str, parse_python: Callable[[str], ast.Module]) -> ast.Module:
    """Only a line that Python rejects is taken for a magic, so strings and the `%` operator are safe."""
    if "%%" in text and (cell := _CELL.match(text)):
        return parse_python(
            f"{cell['before']}{_MODULE}.cell({cell['name']!r}, {cell['rest'].strip()!r}, {cell['body']!r})"
        )
    lines = text.split("\n")
    while True:
        try:
            return parse_python("\n".join(lines))
        except SyntaxError as error:
            if not _rewrite_first_magic(lines, error, parse_python):
                raise


def _rewrite_first_magic(lines: list[str], error: SyntaxError, parse_python: Callable[[str], ast.Module]) -> bool:
    # The error may lie beyond the magic, as when a shell command opens a quote.
    for number, line in enumerate(lines[: error.end_lineno or error.lineno or 0]):
        if (magic := _LINE.fullmatch(_HELP.sub(_help_magic, line))) and _starts_a_statement(
            lines[:number], parse_python
        ):
            rest, last = magic["rest"], number
            while rest.endswith("\\") and last + 1 < len(lines):
                last += 1
                rest, lines[last] = rest[:-1] + lines[last], ""
            is_captured = "=" in magic["before"]
            call = (
                f"line({magic['name']!r}, {rest.strip()!r})"
                if magic["name"]
                else f"shell({rest.strip()!r}, {is_captured})"
            )
            lines[number] = f"{magic['before']}{_MODULE}.{call}"
            return True
    return False


def _starts_a_statement(earlier: list[str], parse_python: Callable[[str], ast.Module]) -> bool:
    if earlier and earlier[-1].endswith("\\"):
        return False
    try:
        parse_python("\n".join(earlier))
    except SyntaxError as error:
        return "never closed" not in error.msg and "unterminated" not in error.msg
    return True
