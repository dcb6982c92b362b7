"""Finds the program that a command's name stands for, for spawning.py and shell.py.

The only programs are Python itself and the scripts that name Python in their `#!` line.
"""

import errno
import os
import re
import stat
import sys

from ..packages import installer, scripts

NO_PROGRAMS = (
    "this sandbox cannot start programs other than Python and the scripts of its packages. "
    "Do the work in Python (os, shutil, pathlib, zipfile), and install packages with %pip install NAME"
)
_PYTHON = re.compile(r"python(?:3(?:\.\d+)?)?")
_SHEBANG = re.compile(r"#!\s*\S*?(?:env\s+(?:-S\s+)?|/)python[\d.]*(?:\s+(?P<options>.*))?")
# Running one of these scripts installs its package, as importing the package would.
_AUTO_INSTALLED_SCRIPTS = ("coverage", "pytest")


def _not_found_error(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, f"No such file or directory ({NO_PROGRAMS})", name)


def which(name: str, environment: dict[str, str], folder: str) -> str | None:
    """Returns the path of the file that a shell in `folder` would run, or None."""
    folders = [""] if "/" in name else os.get_exec_path(environment)
    if name in _AUTO_INSTALLED_SCRIPTS and name not in installer.installed and scripts.FOLDER in folders:
        installer.install_requirements([name])
    return next(filter(os.path.isfile, (os.path.join(folder, search_folder, name) for search_folder in folders)), None)


def python_arguments(name: str, environment: dict[str, str], folder: str) -> list[str]:
    """Returns the arguments with which `python` runs the program `name`. Raises as a desktop does if it cannot run."""
    # Python is found whatever PATH is: code often sets PATH to a desktop's folders, one of which would hold a Python.
    path = sys.executable if _PYTHON.fullmatch(name) else which(name, environment, folder)
    if path is None:
        raise _not_found_error(name)
    if os.path.dirname(real := os.path.realpath(path)) == scripts.FOLDER and _PYTHON.fullmatch(os.path.basename(real)):
        return []
    if not os.stat(path).st_mode & stat.S_IXUSR:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    with open(path, "rb") as file:
        shebang = _SHEBANG.fullmatch(file.readline(256).decode(errors="replace").strip())
    if not shebang:
        raise OSError(errno.ENOEXEC, f"Exec format error ({NO_PROGRAMS})", name)
    return [*(shebang["options"] or "").split(), name if "/" in name else path]
