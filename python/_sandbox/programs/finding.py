"""Which program a name stands for. The only ones are Python itself and the scripts that name it in their first line."""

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
# As an import installs its package, these install theirs.
_KNOWN_SCRIPTS = ("coverage", "pytest")


def missing(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, f"No such file or directory ({NO_PROGRAMS})", name)


def which(name: str, environment: dict[str, str], folder: str) -> str | None:
    """The path of the file that a shell in `folder` would run."""
    folders = [""] if "/" in name else os.get_exec_path(environment)
    if name in _KNOWN_SCRIPTS and name not in installer.installed and scripts.FOLDER in folders:
        installer.install_requirements([name])
    return next(filter(os.path.isfile, (os.path.join(folder, place, name) for place in folders)), None)


def python_arguments(name: str, environment: dict[str, str], folder: str) -> list[str]:
    """What must follow `python` to run that program. Raises as a desktop does if there is none."""
    # Code often sets PATH for a desktop's folders, in one of which there would be a Python.
    path = sys.executable if _PYTHON.fullmatch(name) else which(name, environment, folder)
    if path is None:
        raise missing(name)
    if os.path.dirname(real := os.path.realpath(path)) == scripts.FOLDER and _PYTHON.fullmatch(os.path.basename(real)):
        return []
    if not os.stat(path).st_mode & stat.S_IXUSR:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    with open(path, "rb") as file:
        shebang = _SHEBANG.fullmatch(file.readline(256).decode(errors="replace").strip())
    if not shebang:
        raise OSError(errno.ENOEXEC, f"Exec format error ({NO_PROGRAMS})", name)
    return [*(shebang["options"] or "").split(), name if "/" in name else path]
