"""The common IPython magics. Cells reach this module only if they use one."""

import contextlib
import io
import os
import re
import shlex
import sys
import time
import types
from typing import Any

from .. import cell as cells
from ..repairs.processes import NO_PROCESSES
from . import commands, pip, terminal
from .commands import UsageError

_PIP = re.compile(r"(?:(?:\S*python[\d.]*|\{sys\.executable\}) -m |uv )?pip[\d.]* +(.*)")
# These set up things that a session has from the start or has no use for.
_SETTINGS = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload")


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
    return _LINE_MAGICS[name](_words(argument))


def cell(name: str, argument: str, body: str) -> object:
    match name:
        case "time":
            return _time(body, cells.namespace)
        case "timeit":
            return _timeit(argument, body, cells.namespace)
        case "writefile" | "file":
            _writefile(_words(argument), body)
        case "capture":
            _capture(argument, body)
        case "bash" | "sh":
            if not terminal.run(f"(\n{body}\n)"):
                shell(body.replace("\\\n", ""), False)
        case _:
            raise UsageError(f"%%{name} is not available; these are: %%capture, %%time, %%timeit, %%writefile")
    return None


def shell(command: str, captured: bool) -> list[str] | None:
    if captured:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            shell(command, False)
        return output.getvalue().splitlines()
    if not _PIP.fullmatch(command) and terminal.run(command, cells.namespace):
        return None
    # All are checked first, so that a script is not left half done.
    steps = [_stand_in(step.strip()) for step in re.split(r"\n| && ", command) if step.strip()[:1] not in ("", "#")]
    for step, argument in steps:
        if (result := step(_words(argument))) is not None:
            print(result)
    return None


def _stand_in(command: str) -> tuple[commands.Command, str]:
    """The function that does what a shell command would, and its argument."""
    if pip_command := _PIP.fullmatch(command):
        # Without a shell there is nothing to redirect, and `tabulate>=0.9` needs no quotes.
        return pip.main, re.sub(r"\s+(\d?>|&>|\|).*", "", pip_command[1])
    name, _, argument = command.partition(" ")
    if name not in commands.COMMANDS or re.search(r"[|&;<>`]|\$\(", argument):
        raise OSError(f"{NO_PROCESSES}. For !command, start the server with --terminal sandboxed")
    return commands.COMMANDS[name], argument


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


def _duration(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms"), (1e6, "μs")) if seconds * pair[0] >= 1), (1e9, "ns"))
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def _time(source: str, scope: Any) -> object:
    start = time.perf_counter()
    value = cells.evaluate(source, scope)
    print(f"Wall time: {_duration(time.perf_counter() - start)}")
    return value


def _timeit(argument: str, body: str | None, scope: Any) -> object:
    import statistics
    import timeit

    options: dict[str, int] = {}
    while option := re.match(r"-(?:([nrp]) *(\d+)|([oqtc]+)(?=\s|$))\s*", argument):
        options |= dict.fromkeys(option[3], 1) if option[3] else {option[1]: int(option[2])}
        argument = argument[option.end() :]
    statement, setup = (argument, "pass") if body is None else (body, argument or "pass")
    timer = timeit.Timer(statement, setup, globals={**cells.namespace, **scope})
    loops, runs = options.get("n") or timer.autorange()[0], options.get("r") or 7
    times = [total / loops for total in timer.repeat(runs, loops)]
    mean, spread = statistics.fmean(times), statistics.pstdev(times)
    if "q" not in options:
        print(f"{_duration(mean)} ± {_duration(spread)} per loop", end=" ")
        print(f"(mean ± std. dev. of {runs} runs, {loops:,} loops each)")
    result = {"average": mean, "stdev": spread, "best": min(times), "worst": max(times), "timings": times}
    return types.SimpleNamespace(**result, loops=loops, repeat=runs) if "o" in options else None


def _pinfo(words: list[str]) -> None:
    import pydoc

    value = eval(" ".join(words), cells.namespace)
    print(pydoc.render_doc(value, "%s", renderer=vars(pydoc)["plaintext"]))


def _writefile(words: list[str], body: str) -> None:
    append, paths = commands.split("%%writefile", words, "a")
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


_LINE_MAGICS: dict[str, commands.Command] = {
    **commands.COMMANDS,
    "cd": _cd,
    "env": _env,
    "ls": lambda words: commands.COMMANDS["ls"](["-F", *words]),
    "pinfo": _pinfo,
    "pip": pip.main,
    "reset": _reset,
    "run": _run,
    "who": _who,
    "who_ls": lambda kinds: list(_variables(kinds)),
    "whos": _whos,
}
