"""The common IPython magics. Cells reach this module only if they use one."""

import contextlib
import io
import linecache
import os
import re
import shlex
import subprocess
import sys
import tokenize
import types
from collections.abc import Callable
from typing import Any

from .. import cell as cells
from .. import tracebacks
from ..programs.shell import run_for_cell
from . import commands, display, ipython, pip, settings, terminal, timing, variables
from .commands import UsageError

_PIP = re.compile(r"(?:(?:\S*python[\d.]*|\{sys\.executable\}) -m |uv )?pip[\d.]* +(.*)")
# What `%pushd` has left.
_folders: list[str] = []


def line(name: str, argument: str, scope: Any = None) -> object:
    if name in ipython.registered["line"]:
        return ipython.registered["line"][name](argument)
    if name in _CODE_MAGICS:
        return _CODE_MAGICS[name](argument, None, sys._getframe(1).f_locals if scope is None else scope)
    if name in ("sx", "system"):
        return shell(argument, True)
    if name not in _LINE_MAGICS:
        raise UsageError(f"%{name} is not available; these are: {_listing('line')}")
    return _LINE_MAGICS[name](_words(argument))


def cell(name: str, argument: str, body: str) -> object:
    if name in ipython.registered["cell"]:
        return ipython.registered["cell"][name](argument, body)
    if name in _CODE_MAGICS:
        return _CODE_MAGICS[name](argument, body, cells.namespace)
    if name not in _CELL_MAGICS:
        raise UsageError(f"%%{name} is not available; these are: {_listing('cell')}")
    return _CELL_MAGICS[name](argument, body)


def _listing(kind: str) -> str:
    prefix, ours = ("%", [*_LINE_MAGICS, "sx", "system"]) if kind == "line" else ("%%", [*_CELL_MAGICS])
    return ", ".join(prefix + name for name in sorted({*ours, *_CODE_MAGICS, *ipython.registered[kind]}))


def shell(command: str, captured: bool) -> list[str] | None:
    if captured:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            shell(command, False)
        return output.getvalue().splitlines()
    if (pip_command := _PIP.fullmatch(command)) and not re.search(
        r"&&|\|\||\s;|;\s*(?:python|pip|pytest|cd|echo)\b(?!_)|\n", command
    ):
        # pip has no chatter to redirect, and its requirements need no quotes.
        pip.main(_words(re.sub(r"\s+(\d?>|&>|\|).*", "", pip_command[1])))
    elif pip_command or not terminal.run(command, cells.namespace):
        run_for_cell(terminal.expand(command, cells.namespace | {"sys": cells.namespace.get("sys", sys)}))
    return None


def _words(argument: str) -> list[str]:
    return shlex.split(_expand(argument), comments=True)


def _expand(text: str) -> str:
    """`{expression}` and `$name` stand for the user's values, where there are such."""

    def value(match: re.Match[str]) -> str:
        try:
            return str(eval(match[1] or match[2], cells.namespace))
        except Exception:
            return match[0]

    return re.sub(r"\{([^{}]+)\}|\$([A-Za-z_]\w*)", value, text)


def _bash(_argument: str, body: str) -> None:
    if not terminal.run(f"(\n{body}\n)"):
        run_for_cell(body)


def _python(argument: str, body: str) -> None:
    if status := subprocess.run([sys.executable, *_words(argument), "-"], input=body.encode(), check=False).returncode:
        raise subprocess.CalledProcessError(status, "%%python")


def _showing(kind: str) -> Callable[[str, str], None]:
    """A cell magic whose body is a document of this media type."""
    return lambda _argument, body: display.display({kind: body.strip("\n")}, raw=True)


def _writefile(argument: str, body: str) -> None:
    append, paths = commands.split("%%writefile", _words(argument), "a")
    if len(paths) != 1:
        raise UsageError("write %%writefile [-a] PATH")
    print("Writing" if not os.path.exists(paths[0]) else "Appending to" if append else "Overwriting", paths[0])
    with open(paths[0], "a" if append else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") or not body else body + "\n")


def _capture(name: str, body: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        cells.evaluate(body, cells.namespace)
    if name.isidentifier():
        cells.namespace[name] = types.SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())


def _cd(words: list[str]) -> None:
    previous = os.getcwd()
    quiet, paths = commands.split("%cd", words, "q")
    os.chdir(os.environ.get("OLDPWD", ".") if paths == ["-"] else " ".join(paths) or os.path.expanduser("~"))
    os.environ["OLDPWD"] = previous
    if not quiet:
        print(os.getcwd())


def _pushd(words: list[str]) -> None:
    previous = os.getcwd()
    _cd(words)
    _folders.insert(0, previous)


def _popd(_words: list[str]) -> None:
    if not _folders:
        raise UsageError("%popd on empty stack")
    _cd([_folders.pop(0)])


def _read_source(words: list[str]) -> str:
    if len(words) != 1 or words[0].startswith("-"):
        raise UsageError("give the path of one file, and no option")
    path = os.path.expanduser(words[0])
    with tokenize.open(path if os.path.exists(path) or path.endswith(".py") else f"{path}.py") as file:
        return file.read()


def _pycat(words: list[str]) -> None:
    print(_read_source(words).rstrip("\n"))


def _load(words: list[str]) -> object:
    """In a notebook the cell becomes the file, and its next run runs that. This does both."""
    _pycat(words)
    return cells.evaluate(_read_source(words), cells.namespace)


def _history(words: list[str]) -> None:
    numbered, rest = commands.split("%history", words, "n")
    if rest:
        raise UsageError("write %history [-n]")
    for name in [name for name in linecache.cache if name.startswith("<cell-")]:
        number = f"{name.removeprefix('<cell-').removesuffix('>'):>4}: " if numbered else ""
        print(number + "".join(linecache.getlines(name)).strip("\n"))


def _env(words: list[str]) -> object:
    name, _, value = " ".join(words).replace("=", " ", 1).partition(" ")
    if not value:
        return os.environ[name] if name else dict(os.environ)
    os.environ[name] = value
    return None


def _run(words: list[str]) -> None:
    import runpy

    if words in ([], ["-m"]):
        raise UsageError("write %run PATH [ARGUMENT...], or %run -m MODULE [ARGUMENT...]")
    if words[0] == "-m":
        # In this interpreter, the modules that it imports could be stale.
        return run_for_cell(shlex.join([sys.executable, *words]))
    saved, sys.argv = sys.argv, words
    try:
        results = runpy.run_path(words[0], run_name="__main__")
    finally:
        sys.argv = saved
    cells.namespace.update({name: value for name, value in results.items() if not name.startswith("__")})
    return None


# These take Python, after `%` or `%%`. Each gets its line, its cell's body if it has one, and the caller's locals.
_CODE_MAGICS: dict[str, Callable[[str, str | None, Any], object]] = {
    "prun": timing.profile,
    "time": lambda argument, body, scope: timing.time_once(argument if body is None else body, scope),
    "timeit": timing.time_often,
}

_CELL_MAGICS: dict[str, Callable[[str, str], object]] = {
    "bash": _bash,
    "capture": _capture,
    "file": _writefile,
    "html": _showing("text/html"),
    "HTML": _showing("text/html"),
    "latex": _showing("text/latex"),
    "markdown": _showing("text/markdown"),
    "python": _python,
    "python3": _python,
    "sh": _bash,
    "svg": _showing("image/svg+xml"),
    "writefile": _writefile,
}

_LINE_MAGICS: dict[str, commands.Command] = {
    **commands.COMMANDS,
    "aimport": settings.aimport,
    "autoreload": settings.set_autoreload,
    "cd": _cd,
    "config": settings.config,
    "dirs": lambda _: list(_folders),
    "env": _env,
    "hist": _history,
    "history": _history,
    "load": _load,
    "load_ext": settings.load_extension,
    "ls": lambda words: commands.COMMANDS["ls"](["-F", *words]),
    "lsmagic": lambda _: print(f"{_listing('line')}\n{_listing('cell')}"),
    "matplotlib": settings.matplotlib,
    "pdef": variables.pdef,
    "pdoc": variables.pdoc,
    "pinfo": variables.pinfo,
    "pinfo2": variables.pinfo2,
    "pip": pip.main,
    "popd": _popd,
    "precision": settings.precision,
    "psource": variables.psource,
    "pushd": _pushd,
    "pycat": _pycat,
    "reload_ext": settings.load_extension,
    "reset": variables.reset,
    "reset_selective": variables.reset_selective,
    "run": _run,
    "set_env": _env,
    "tb": lambda _: print(tracebacks.last or "No traceback available to show.\n", end=""),
    "who": variables.who,
    "who_ls": variables.names,
    "whos": variables.whos,
    "xdel": variables.xdel,
    "xmode": settings.xmode,
}
