"""Turns `%magic`, `%%magic`, `!command` and `name?` into calls of magics.py, keeping every line's number.

cell.py calls this module to parse a cell.
"""

import ast
import re
from collections.abc import Callable

_IMPORT_MAGICS = '__import__("_sandbox.notebook.magics", fromlist=["_"])'
_LINE_MAGIC = re.compile(r"(?P<before>\s*(?:[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?)(?:%(?P<name>\w+)|!)(?P<rest>.*)")
_HELP = re.compile(r"^(\s*)(?:\?\??([\w.]+)|([\w.]+)\?\??)\s*$")
_FIRST_INDENT = re.compile(r"(?m)^[ \t]*(?=[^\s#])")
_FIRST_PROMPT = re.compile(r">>>(?: |$)|In \[\d*\]: ")
_PROMPT = re.compile(r"(?:>>>|\.\.\.|In \[\d*\]:| {3,}\.\.\.:)(?: |$)")
_CELL_MAGIC = re.compile(r"(?P<before>(?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(?P<name>\w+)(?P<rest>.*)\n?(?P<body>(?s:.*))")


def strip_indent_and_prompts(text: str) -> str:
    """Removes the overall indent and the prompts that a cell copied from a document or a console may have."""
    if not (first := _FIRST_INDENT.search(text)):
        return text
    if first[0]:
        text = "\n".join(line.removeprefix(first[0]) for line in text.split("\n"))
    if _FIRST_PROMPT.match(first.string[first.end() :].partition("\n")[0]):
        text = "\n".join(line[prompt.end() :] if (prompt := _PROMPT.match(line)) else line for line in text.split("\n"))
    return text


def _help_magic(match: re.Match[str]) -> str:
    """Rewrites `name?` as `%pinfo name`, and `name??` as `%pinfo2 name`."""
    return f"{match[1]}%{'pinfo2' if '??' in match[0] else 'pinfo'} {match[2] or match[3]}"


def parse(text: str, parse_python: Callable[[str], ast.Module]) -> ast.Module:
    """Parses a cell. Only a line that Python rejects is taken for a magic, so strings and the `%` operator are safe."""
    if "%%" in text and (cell := _CELL_MAGIC.match(text)):
        return parse_python(
            f"{cell['before']}{_IMPORT_MAGICS}.cell({cell['name']!r}, {cell['rest'].strip()!r}, {cell['body']!r})"
        )
    lines = text.split("\n")
    while True:
        try:
            return parse_python("\n".join(lines))
        except SyntaxError as error:
            if not _rewrite_first_magic(lines, error, parse_python):
                raise


def _rewrite_first_magic(lines: list[str], error: SyntaxError, parse_python: Callable[[str], ast.Module]) -> bool:
    """Rewrites, in `lines`, the first magic at or before the error. Returns False if there is none."""
    # The error may lie beyond the magic, as when a shell command opens a quote.
    for number, line in enumerate(lines[: error.end_lineno or error.lineno or 0]):
        magic = _LINE_MAGIC.fullmatch(_HELP.sub(_help_magic, line))
        if magic and _starts_a_statement(lines[:number], parse_python):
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
            lines[number] = f"{magic['before']}{_IMPORT_MAGICS}.{call}"
            return True
    return False


def _starts_a_statement(earlier: list[str], parse_python: Callable[[str], ast.Module]) -> bool:
    """Returns whether the line after `earlier` is outside any bracket, string or continued line."""
    if earlier and earlier[-1].endswith("\\"):
        return False
    try:
        parse_python("\n".join(earlier))
    except SyntaxError as error:
        return "never closed" not in error.msg and "unterminated" not in error.msg
    return True
