"""The common IPython magics. Cells reach this module only if they use one."""

import contextlib
import glob
import io
import os
import re
import shlex
import shutil
import sys
import time
import types
from collections.abc import Callable
from typing import Any

from .. import cell as cells
from ..repairs.processes import NO_PROCESSES
from . import pip

_PIP = re.compile(r"(?:(?:\S*python[\d.]*|\{sys\.executable\}) -m |uv )?pip[\d.]* +(.*)")
# These set up things that a session has from the start or has no use for.
_SETTINGS = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload")


class UsageError(Exception):
    pass


def line(name: str, argument: str) -> object:
    if name in _SETTINGS:
        return None
    if name in ("time", "timeit"):
        frame = sys._getframe(1)
        return _time(argument, frame.f_locals) if name == "time" else _timeit(argument, None, frame.f_locals)
    if name not in _LINE_MAGICS:
        raise UsageError(
            f"%{name} is not available; these are: %{', %'.join(sorted([*_LINE_MAGICS, 'time', 'timeit']))}"
        )
    return _LINE_MAGICS[name](shlex.split(_expand(argument), comments=True))


def cell(name: str, argument: str, body: str) -> object:
    match name:
        case "time":
            return _time(body, cells.namespace)
        case "timeit":
            _timeit(argument, body, cells.namespace)
        case "writefile" | "file":
            _writefile(shlex.split(_expand(argument)), body)
        case "capture":
            _capture(argument, body)
        case "bash" | "sh":
            shell(body, False)
        case _:
            raise UsageError(f"%%{name} is not available; these are: %%capture, %%time, %%timeit, %%writefile")
    return None


def shell(command: str, captured: bool) -> list[str] | None:
    if captured:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            shell(command, False)
        return output.getvalue().splitlines()
    if pip_command := _PIP.fullmatch(command):
        # Without a shell there is nothing to redirect, and `tabulate>=0.9` needs no quotes.
        pip.main(shlex.split(re.sub(r"\s+(\d?>|&>|\|).*", "", _expand(pip_command[1])), comments=True))
        return None
    name, _, argument = command.partition(" ")
    if name not in ("ls", "pwd", "cat", "mkdir", "rm", "cp", "mv") or re.search(r"[|&;<>`\n]", argument):
        raise OSError(NO_PROCESSES)
    if (result := line(name, argument)) is not None:
        print(result)
    return None


def _expand(text: str) -> str:
    """`{expression}` and `$name` stand for the user's values, where there are such."""

    def value(match: re.Match[str]) -> str:
        try:
            return str(eval(match[1] or match[2], cells.namespace))
        except Exception:
            return match[0]

    return re.sub(r"\{([^{}]+)\}|\$([A-Za-z_]\w*)", value, text)


def _duration(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms"), (1e6, "μs")) if seconds * pair[0] >= 1), (1e9, "ns"))
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def _time(source: str, scope: Any) -> object:
    start = time.perf_counter()
    value = cells.evaluate(source, scope)
    print(f"Wall time: {_duration(time.perf_counter() - start)}")
    return value


def _timeit(argument: str, body: str | None, scope: Any) -> None:
    import statistics
    import timeit

    options = {}
    while option := re.match(r"-([nr]) *(\d+)\s*", argument):
        options[option[1]], argument = int(option[2]), argument[option.end() :]
    statement, setup = (argument, "pass") if body is None else (body, argument or "pass")
    timer = timeit.Timer(statement, setup, globals={**cells.namespace, **scope})
    loops, runs = options.get("n") or timer.autorange()[0], options.get("r") or 7
    times = [total / loops for total in timer.repeat(runs, loops)]
    mean, spread = _duration(statistics.fmean(times)), _duration(statistics.pstdev(times))
    print(f"{mean} ± {spread} per loop (mean ± std. dev. of {runs} runs, {loops:,} loops each)")


def _writefile(words: list[str], body: str) -> None:
    if len(paths := _operands(words)) != 1:
        raise UsageError("write %%writefile [-a] PATH")
    append = "-a" in words or "--append" in words
    print("Writing" if not os.path.exists(paths[0]) else "Appending to" if append else "Overwriting", paths[0])
    with open(paths[0], "a" if append else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") or not body else body + "\n")


def _capture(name: str, body: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        cells.evaluate(body, cells.namespace)
    if name.isidentifier():
        cells.namespace[name] = types.SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())


def _operands(words: list[str]) -> list[str]:
    patterns = [os.path.expanduser(word) for word in words if not word.startswith("-")]
    return [path for pattern in patterns for path in sorted(glob.glob(pattern)) or [pattern]]


def _has_flag(words: list[str], letter: str) -> bool:
    return any(word.startswith("-") and letter in word for word in words)


def _cd(words: list[str]) -> None:
    previous = os.getcwd()
    os.chdir(os.environ.get("OLDPWD", ".") if words == ["-"] else " ".join(_operands(words)) or os.path.expanduser("~"))
    os.environ["OLDPWD"] = previous
    print(os.getcwd())


def _ls(words: list[str]) -> None:
    for path in _operands(words) or ["."]:
        folder, names = (path, sorted(os.listdir(path))) if os.path.isdir(path) else ("", [path])
        for name in (name for name in names if not folder or not name.startswith(".") or _has_flag(words, "a")):
            size = os.lstat(full := os.path.join(folder, name)).st_size
            print(f"{size:>12} " * _has_flag(words, "l") + name + "/" * os.path.isdir(full))


def _cat(words: list[str]) -> None:
    for path in _operands(words):
        with open(path, encoding="utf-8", errors="replace") as file:
            shutil.copyfileobj(file, sys.stdout)


def _mkdir(words: list[str]) -> None:
    for path in _operands(words):
        os.makedirs(path, exist_ok=_has_flag(words, "p"))


def _rm(words: list[str]) -> None:
    for path in _operands(words):
        if os.path.isdir(path) and not os.path.islink(path) and _has_flag(words, "r"):
            shutil.rmtree(path)
        elif os.path.lexists(path) or not _has_flag(words, "f"):
            os.remove(path)


def _transfer(action: Callable[[str, str], object]) -> Callable[[list[str]], None]:
    def magic(words: list[str]) -> None:
        *sources, target = _operands(words) or [""]
        if not sources or (len(sources) > 1 and not os.path.isdir(target)):
            raise UsageError("give a source and a target, or several sources and a folder")
        for source in sources:
            action(source, target)

    return magic


def _variables(kinds: list[str]) -> dict[str, object]:
    pairs = sorted(cells.namespace.items(), key=lambda pair: pair[0])
    return {k: v for k, v in pairs if not k.startswith("_") and (not kinds or type(v).__name__ in kinds)}


def _who(kinds: list[str]) -> None:
    print("\t".join(_variables(kinds)) or "Interactive namespace is empty.")


def _whos(kinds: list[str]) -> None:
    import reprlib

    for name, value in _variables(kinds).items():
        print(f"{name:<16} {type(value).__name__:<12} {getattr(value, 'shape', None) or reprlib.repr(value)}")


def _reset(_words: list[str]) -> None:
    for name in [name for name in cells.namespace if not (name.startswith("__") and name.endswith("__"))]:
        del cells.namespace[name]


def _env(words: list[str]) -> object:
    name, _, value = " ".join(words).replace("=", " ", 1).partition(" ")
    if not value:
        return os.environ[name] if name else dict(os.environ)
    os.environ[name] = value
    return None


def _run(words: list[str]) -> None:
    import runpy

    if not words:
        raise UsageError("write %run PATH [ARGUMENT...]")
    saved, sys.argv = sys.argv, words
    try:
        results = runpy.run_path(words[0], run_name="__main__")
    finally:
        sys.argv = saved
    cells.namespace.update({name: value for name, value in results.items() if not name.startswith("__")})


_LINE_MAGICS: dict[str, Callable[[list[str]], object]] = {
    "cat": _cat,
    "cd": _cd,
    "cp": _transfer(shutil.copy),
    "env": _env,
    "ls": _ls,
    "mkdir": _mkdir,
    "mv": _transfer(shutil.move),
    "pip": pip.main,
    "pwd": lambda _: os.getcwd(),
    "reset": _reset,
    "rm": _rm,
    "run": _run,
    "who": _who,
    "who_ls": lambda kinds: list(_variables(kinds)),
    "whos": _whos,
}
