"""The programs in /usr/bin: Python, pip, and the console scripts of installed packages."""

import os
import re
import sys

FOLDER = os.path.dirname(sys.executable)
_SECTION = re.compile(r"(?ms)^\[console_scripts\]\s*$(.*?)(?=^\[|\Z)")
_ENTRY = re.compile(r"(?m)^\s*(\w[\w.+-]*)\s*=\s*([\w.]+)\s*:\s*([\w.]+)")
_OWN = re.compile(r"(?:python|pip)[\d.]*")


def _write(name: str, body: str) -> str:
    with open(path := f"{FOLDER}/{name}", "w", encoding="utf-8") as file:
        file.write(f"#!{sys.executable}\n{body}")
    os.chmod(path, 0o755)
    return path


def _calling(module: str, function: str, arguments: str = "") -> str:
    imports = f"import sys\nfrom {module} import {function.partition('.')[0]}\n"
    return f'{imports}if __name__ == "__main__":\n    sys.exit({function}({arguments}))\n'


def install(entry_points: str) -> list[str]:
    """`entry_points` is the text of a package's entry_points.txt. Returns the scripts' paths."""
    entries = [entry for section in _SECTION.findall(entry_points) for entry in _ENTRY.findall(section)]
    return [_write(name, _calling(module, function)) for name, module, function in entries if not _OWN.fullmatch(name)]


def install_own() -> None:
    os.makedirs(FOLDER, exist_ok=True)
    major, minor = sys.version_info[:2]
    for version in "", major, f"{major}.{minor}":
        _write(f"python{version}", "")
        _write(f"pip{version}", _calling("_sandbox.notebook.pip", "as_program", "sys.argv[1:]"))
