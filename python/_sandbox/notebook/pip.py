"""`%pip` and `!pip`."""

import re

from ..packages import installer

# Apart from -U these change nothing here: there is no chatter to quiet, and one place to install to.
_HARMLESS = re.compile(
    r"-[qvUy]+|--(quiet|upgrade|yes|user|system|no-cache-dir|force-reinstall|no-input|prefer-binary"
    r"|disable-pip-version-check|break-system-packages|no-warn-\S+|(only-binary|progress-bar|root-user-action)=\S+)"
)
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")


def main(words: list[str]) -> None:
    command, *arguments = [word for word in words if not _HARMLESS.fullmatch(word)] or [""]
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


def _install(arguments: list[str], upgrade: bool) -> None:
    requirements, words = [], iter(arguments)
    for word in words:
        if word in ("-r", "--requirement"):
            with open(next(words, "requirements.txt"), encoding="utf-8-sig") as file:
                requirements += [line for text in file if (line := re.sub(r"(^|\s)#.*", "", text).strip())]
        elif word not in ("--no-deps", "--pre"):
            requirements.append(word)
    for option in (text for text in requirements if text.startswith("-")):
        is_about_index = re.split("[ =]", option)[0] in _INDEX_OPTIONS
        raise installer.InstallError(
            installer.INDEX_IS_FIXED if is_about_index else f"pip's option {option} is not available"
        )
    if not requirements:
        raise installer.InstallError("name a package to install")
    installer.install_requirements(
        requirements, deps="--no-deps" not in arguments, pre="--pre" in arguments, upgrade=upgrade
    )
