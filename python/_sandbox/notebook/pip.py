"""A small pip command line over packages/installer.py, for `%pip`, `!pip`, `python -m pip` and /usr/bin/pip."""

import re
import sys
from collections.abc import Callable

from ..packages import installer

# Options that are accepted and, apart from -U, have no effect: there is little output to silence, and only one place to
# install to.
_IGNORED_OPTION = re.compile(
    r"-[qvUy]+|--(quiet|upgrade|yes|user|system|no-cache-dir|force-reinstall|no-input|prefer-binary|no-build-isolation"
    r"|disable-pip-version-check|break-system-packages|no-warn-\S+|(only-binary|progress-bar|root-user-action)=\S+)"
)
_EDITABLE = re.compile(r"(?:-e|--editable)[ =]?(.+)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
# Set in a child process (programs/child.py). Takes the arguments of a command that changed the packages, and has the
# parent repeat that command.
on_change: Callable[[list[str]], object] | None = None


def as_program(words: list[str]) -> None:
    """Runs pip as a process's program, which exits with a message where `main` raises InstallError."""
    try:
        main(words)
    except installer.InstallError as error:
        sys.exit(f"ERROR: {error}")


def main(words: list[str]) -> None:
    """Runs pip with these arguments in this interpreter."""
    command, *arguments = [word for word in words if not _IGNORED_OPTION.fullmatch(word)] or [""]
    if command == "install":
        _install(arguments, upgrade=any(re.fullmatch(r"-\w*U\w*|--upgrade", word) for word in words))
    elif command == "uninstall":
        installer.uninstall(arguments)
    elif command in ("list", "freeze", "show"):
        wanted = [installer.canonical(name) for name in arguments if command == "show"]
        for name, package in sorted(installer.installed.items()):
            if not wanted or name in wanted:
                print(f"{name}=={package.version}")
    else:
        raise installer.InstallError(
            f"pip {command} is not available; there are install, uninstall, list, freeze and show"
        )
    if on_change and command in ("install", "uninstall"):
        on_change(words)


def _install(arguments: list[str], upgrade: bool) -> None:
    requirements, words = [], iter(arguments)
    for word in words:
        if word in ("-r", "--requirement"):
            with open(next(words, "requirements.txt"), encoding="utf-8-sig") as file:
                requirements += [line for text in file if (line := re.sub(r"(^|\s)#.*", "", text).strip())]
        elif word in ("-e", "--editable"):
            requirements.append(f"-e {next(words, '.')}")
        elif word not in ("--no-deps", "--pre"):
            requirements.append(word)
    projects = [found[1] for text in requirements if (found := _EDITABLE.fullmatch(text))]
    requirements = [text for text in requirements if not _EDITABLE.fullmatch(text)]
    for option in (text for text in requirements if text.startswith("-")):
        is_about_index = re.split("[ =]", option)[0] in _INDEX_OPTIONS
        raise installer.InstallError(
            installer.INDEX_IS_FIXED if is_about_index else f"pip's option {option} is not available"
        )
    if not requirements and not projects:
        raise installer.InstallError("name a package to install")
    for project in projects:
        from ..packages import editable

        dependencies = editable.install(project)
        requirements += [] if "--no-deps" in arguments else dependencies
    installer.install_requirements(
        requirements, deps="--no-deps" not in arguments, pre="--pre" in arguments, upgrade=upgrade
    )
