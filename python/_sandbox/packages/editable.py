"""Implements `pip install -e` for a pure-Python project, for notebook/pip.py.

Nothing is built or run: the project's settings are only parsed, and its folder joins `sys.path`.
"""

import ast
import configparser
import glob
import os
import re
import tomllib
from dataclasses import dataclass, field
from typing import Any

from .. import host
from . import installer
from .installer import InstallError

_COMPILING_BACKENDS = ("maturin", "mesonpy", "scikit_build")
_VERSION = re.compile(r"""(?m)^(?:__version__|VERSION|version)\s*(?::\s*\w+\s*)?=\s*['"]([^'"]+)['"]""")


@dataclass
class _ProjectSettings:
    """What setup.py, setup.cfg and pyproject.toml say about a project."""

    name: str = ""
    version: str = ""
    requirements: list[str] = field(default_factory=list)
    extras: dict[str, list[str]] = field(default_factory=dict)
    # By group, such as `console_scripts`: lines such as `name = module:function`.
    entry_points: dict[str, list[str]] = field(default_factory=dict)
    # The folder that holds the project's modules, if the settings name one.
    source: str = ""


def install(reference: str) -> list[str]:
    """Installs the project at `reference`, a folder with any extras in brackets. Returns the project's requirements."""
    location, _, requested_extras = reference.removesuffix("]").partition("[")
    folder = os.path.abspath(os.path.expanduser(location.removeprefix("file://")))
    if not any(os.path.isfile(f"{folder}/{name}") for name in ("pyproject.toml", "setup.cfg", "setup.py")):
        raise InstallError(
            f"cannot install -e {location}: it is no folder with a pyproject.toml, setup.cfg or setup.py"
        )
    project = _ProjectSettings()
    try:
        for read in _read_setup_py, _read_setup_cfg, _read_pyproject:
            read(folder, project)
    except InstallError:
        raise
    except (OSError, ValueError, SyntaxError, TypeError, AttributeError, KeyError, configparser.Error) as error:
        raise InstallError(f"cannot install -e {location}: its settings cannot be read: {error}") from None
    project.name = project.name or os.path.basename(folder)
    has_src = os.path.isdir(f"{folder}/src") and not os.path.exists(f"{folder}/src/__init__.py")
    source = os.path.normpath(os.path.join(folder, project.source or ("src" if has_src else ".")))
    project.version = project.version or _version_in_source(source, project.name)

    extras = {installer.canonical(name): needs for name, needs in project.extras.items()}
    # An extra may require other extras of the same project. Each extra is expanded once.
    requirements, pending = [], [*project.requirements, f"{project.name}[{requested_extras}]"]
    while pending:
        requirement = pending.pop(0)
        name, own_extras = re.match(r"\s*([\w.-]*)\s*(?:\[(.*?)\])?", requirement).groups("")  # type: ignore[union-attr]
        if installer.canonical(name) != installer.canonical(project.name):
            requirements.append(requirement)
            continue
        for extra in map(installer.canonical, re.findall(r"[\w.-]+", own_extras)):
            if extra not in extras:
                raise InstallError(f"{project.name} has no extra {extra}; it has: {', '.join(extras) or 'none'}")
            pending, extras[extra] = pending + extras[extra], []
    installer.install_files(installer.canonical(project.name), project.version, _installed_files(project, source))
    return requirements


def _installed_files(project: _ProjectSettings, source: str) -> dict[str, bytes]:
    """Returns the files to put in site-packages, by relative path: a .pth file and the metadata."""
    stem = installer.canonical(project.name).replace("-", "_")
    fields = ["Metadata-Version: 2.1", f"Name: {project.name}", f"Version: {project.version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in project.requirements]
    groups = ["\n".join([f"[{group}]", *lines, ""]) for group, lines in project.entry_points.items()]
    info = f"{stem}-{project.version}.dist-info"
    texts = {
        f"__editable__.{stem}.pth": source,
        f"{info}/METADATA": "\n".join(fields),
        f"{info}/entry_points.txt": "\n".join(groups),
    }
    texts[f"{info}/RECORD"] = "\n".join(f"{path},," for path in texts)
    return {path: f"{text}\n".encode() for path, text in texts.items()}


def _read_text(path: str) -> str:
    """Returns a file's text, or "" if there is no such file."""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def _content_lines(text: Any) -> list[str]:
    """Returns the lines of a string or a list, without comments and blank lines."""
    lines = text.splitlines() if isinstance(text, str) else text
    return [bare for line in lines if (bare := re.sub(r"(^|\s)#.*", "", line).strip())]


def _version_in_source(source: str, name: str) -> str:
    """Returns the version that the project's source assigns to a name such as `__version__`, or else "0.0.0"."""
    module = glob.escape(f"{source}/{installer.canonical(name).replace('-', '_')}")
    for path in [*glob.glob(f"{module}.py"), *sorted(glob.glob(f"{module}/_*.py")), *glob.glob(f"{module}/version.py")]:
        if found := _VERSION.search(_read_text(path)):
            return found[1]
    host.note(f"The version of {name} is set only when it is built, so it is installed as 0.0.0.")
    return "0.0.0"


def _read_setup_py(folder: str, project: _ProjectSettings) -> None:
    """Reads the arguments of `setup()` that are literals, or top-level names for literals."""
    tree = ast.parse(_read_text(f"{folder}/setup.py"))
    constants = {ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")]
    given = {}
    for keyword in (keyword for call in calls for keyword in call.keywords):
        if keyword.arg in ("ext_modules", "rust_extensions", "cffi_modules"):
            raise InstallError(f"cannot install -e {folder}: it has compiled code, and nothing can be built here")
        try:
            given[keyword.arg] = ast.literal_eval(constants.get(ast.unparse(keyword.value), keyword.value))
        except ValueError:
            if keyword.arg in (None, "install_requires", "entry_points", "package_dir"):
                host.note(
                    f"setup.py is not run here, so the {keyword.arg or 'arguments'} that it works out are not used."
                )
    project.name, project.version = given.get("name", ""), str(given.get("version", ""))
    project.requirements = _content_lines(given.get("install_requires", []))
    project.extras = {name: _content_lines(needs) for name, needs in given.get("extras_require", {}).items()}
    project.entry_points = {group: _content_lines(lines) for group, lines in given.get("entry_points", {}).items()}
    project.source = given.get("package_dir", {}).get("", "")


def _read_setup_cfg(folder: str, project: _ProjectSettings) -> None:
    settings = configparser.ConfigParser(interpolation=None)
    settings.read_string(_read_text(f"{folder}/setup.cfg"))
    sections = ["metadata", "options", "options.extras_require", "options.entry_points"]
    metadata, options, extras, groups = (dict(settings[name]) if name in settings else {} for name in sections)
    project.name = metadata.get("name", project.name)
    project.version = version if ":" not in (version := metadata.get("version", ":")) else project.version
    project.requirements += _content_lines(options.get("install_requires", ""))
    project.extras |= {name: _content_lines(needs) for name, needs in extras.items()}
    project.entry_points |= {group: _content_lines(lines) for group, lines in groups.items()}
    project.source = next(
        (line[1:].strip() for line in _content_lines(options.get("package_dir", "")) if line[0] == "="), project.source
    )


def _read_pyproject(folder: str, project: _ProjectSettings) -> None:
    document = tomllib.loads(_read_text(f"{folder}/pyproject.toml"))
    tools, table = document.get("tool", {}), document.get("project", {})
    setuptools, poetry = tools.get("setuptools", {}), tools.get("poetry", {})
    if (
        document.get("build-system", {}).get("build-backend", "").startswith(_COMPILING_BACKENDS)
        or "ext-modules" in setuptools
    ):
        raise InstallError(f"cannot install -e {folder}: it has compiled code, and nothing can be built here")
    project.name = table.get("name") or poetry.get("name") or project.name
    project.version = table.get("version") or poetry.get("version") or project.version
    project.requirements += table.get("dependencies", []) or _poetry_requirements(poetry.get("dependencies", {}))
    listed = setuptools.get("dynamic", {}).get("dependencies", {}).get("file", [])
    for name in [listed] if isinstance(listed, str) else listed:
        project.requirements += _content_lines(_read_text(f"{folder}/{name}"))
    project.extras |= table.get("optional-dependencies", {})
    groups = {"console_scripts": table.get("scripts") or poetry.get("scripts", {}), **table.get("entry-points", {})}
    project.entry_points |= {
        group: [f"{name} = {target}" for name, target in entries.items()]
        for group, entries in groups.items()
        if entries
    }

    packages = setuptools.get("packages")
    hatch = tools.get("hatch", {}).get("build", {}).get("targets", {}).get("wheel", {}).get("packages", [])
    sources = [
        setuptools.get("package-dir", {}).get(""),
        *(packages.get("find", {}).get("where", []) if isinstance(packages, dict) else []),
        *(os.path.dirname(package.rstrip("/")) or "." for package in hatch),
        *(package.get("from", ".") for package in poetry.get("packages", [])),
    ]
    project.source = next(filter(None, sources), project.source)


def _poetry_requirements(dependencies: dict[str, Any]) -> list[str]:
    requirements = []
    for name, wanted in dependencies.items():
        details = wanted if isinstance(wanted, dict) else {"version": wanted}
        if name != "python" and not details.get("optional"):
            requirements.append(name + _poetry_range_to_specifier(details["version"].replace(" ", "")))
    return requirements


def _poetry_range_to_specifier(text: str) -> str:
    """Converts a Poetry range to PEP 440. `^1.2` fixes up to the first non-zero number, `~1.2` the first two."""
    if not (parts := re.fullmatch(r"([\^~])([\d.]+)", text)):
        return "" if text == "*" else f"=={text}" if text[0].isdigit() else text
    numbers = parts[2].split(".")
    non_zero_positions = (position for position, number in enumerate(numbers, 1) if int(number))
    fixed_count = 2 if parts[1] == "~" else next(non_zero_positions, len(numbers))
    return f">={parts[2]},=={'.'.join(numbers[:fixed_count])}.*"
