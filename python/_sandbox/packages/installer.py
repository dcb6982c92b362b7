"""Installs and removes packages in the session's site-packages, for imports, pip, micropip and a call's `packages`.

The server resolves and downloads named packages. What is installed is part of the session's state, and rolls back with
the session.
"""

import contextlib
import io
import json
import os
import re
import site
import sys
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from .. import broker, fibers, hooks, host
from ..paths import SITE_PACKAGES
from . import scripts

_SHARED_LIBRARY_FOLDER = "/usr/lib"
INDEX_IS_FIXED = (
    "the index is the server's to choose (--index-url); give a wheel's URL instead, which needs --net or --allow-host"
)
# A script's inline metadata (PEP 723).
_SCRIPT_HEADER = re.compile(r"(?m)^# /// script\r?$\n(?P<body>(?:^#(?: .*)?\r?$\n)*?)^# ///\r?$")
_WHEEL_REFERENCE = re.compile(r"(?:[\w.-]+\s*(?:\[(?P<extras>.*?)\])?\s*@\s*)?(?P<where>\S.*\.whl)(?:[?#]\S*)?")
_SOURCE_REFERENCE = re.compile(r"(?:[^;@]*@\s*)?[\w+]+://|[./]|\S+\.(?:tar\.gz|zip)$")


class InstallError(ValueError):
    """A failed install. It is a `ValueError`, as micropip's errors are."""

    # A traceback then shows the name alone.
    __module__ = "builtins"


@dataclass
class Package:
    """An installed package. `paths` are its files, relative to `root`, and `scripts` are its programs' full paths."""

    version: str
    root: str
    paths: list[str]
    scripts: list[str] = field(default_factory=list)


# By canonical name.
installed: dict[str, Package] = {}
# The URLs and paths of the wheels that were installed directly, in case such wheels require each other.
_installed_wheel_locations: set[str] = set()


def install_for_imports(modules: list[str]) -> None:
    """Installs the packages that provide the top-level `modules`. Shows none of the resolver's notes."""
    _install_from_server({"imports": modules})


def install_quietly(package: str) -> None:
    """Installs a package that the user did not name, without the resolver's notes, which would only puzzle."""
    _install_from_server({"requirements": [package]})


def canonical(name: str) -> str:
    """Returns the normalised form of a package's name (PEP 503)."""
    return re.sub(r"[-_.]+", "-", name).lower()


def install_requirements(
    requirements: Iterable[str], *, deps: bool = True, pre: bool = False, upgrade: bool = False
) -> None:
    """Installs requirements as `pip install` would. Each is a PEP 508 requirement, or a wheel's path or URL."""
    names = []
    for requirement in filter(None, map(str.strip, requirements)):
        if reference := _WHEEL_REFERENCE.fullmatch(requirement):
            location = requirement[reference.start("where") :]
            dependencies = _install_wheel_from(location, re.findall(r"[\w.-]+", reference["extras"] or ""))
            names += dependencies if deps else []
        elif _SOURCE_REFERENCE.match(requirement):
            raise InstallError(
                f"cannot install {requirement}: nothing can be built here, so only wheels install, "
                "or with -e a pure-Python project's folder"
            )
        else:
            names.append(requirement)
    # The resolver is not told that these packages are installed, so it chooses their releases afresh.
    to_upgrade = {canonical(re.split(r"[^\w.-]", name)[0]) for name in names if upgrade}
    names += [f"{n}>={installed[n].version}" for n in map(canonical, names) if n in to_upgrade and n in installed]
    if names:
        for note in _install_from_server({"requirements": names, "no_deps": not deps, "pre": pre}, ignoring=to_upgrade):
            host.note(note)


def uninstall(names: Iterable[str]) -> None:
    for name in map(canonical, names):
        if package := installed.pop(name, None):
            _remove_files(package)
    _invalidate_finder_caches()


def script_requirements(source: str) -> list[str]:
    """Returns the dependencies that a `# /// script` header in `source` declares."""
    if "# /// script" not in source or not (header := _SCRIPT_HEADER.search(source)):
        return []
    import tomllib

    try:
        requirements = tomllib.loads(re.sub(r"(?m)^# ?", "", header["body"])).get("dependencies", [])
    except tomllib.TOMLDecodeError as error:
        raise InstallError(f"the `# /// script` header is not valid TOML: {error}") from None
    if not (isinstance(requirements, list) and all(isinstance(item, str) for item in requirements)):
        raise InstallError("`dependencies` in the `# /// script` header must be a list of strings")
    return requirements


def _install_from_server(wanted: dict[str, object], ignoring: Container[str] = ()) -> list[str]:
    """Has the server resolve `wanted`, installs the result, and returns the resolver's notes.

    The server is not told of the installed packages in `ignoring`.
    """
    versions = {name: package.version for name, package in installed.items() if name not in ignoring}
    try:
        answer, _ = broker.request({"install": {**wanted, "installed": versions}})
    except OSError as error:
        raise InstallError(error.strerror) from None
    # Another thread may have installed some of the packages during the request.
    wheels = [
        w for w in answer["packages"] if w["name"] not in installed or installed[w["name"]].version != w["version"]
    ]
    for wheel in wheels:
        _refuse_if_imported(wheel["name"], wheel["version"])
    place_wheels(wheels)
    install_requirements(url for url in answer["urls"] if url not in _installed_wheel_locations)
    return list(answer["notes"])


def place_wheels(wheels: list[dict[str, Any]]) -> None:
    """Installs wheels that the server has described. Interrupts are deferred, so that all are installed together."""
    fibers.hold_interrupts()
    try:
        for wheel in wheels:
            root = _SHARED_LIBRARY_FOLDER if wheel["library"] else SITE_PACKAGES
            _register(wheel["name"], Package(wheel["version"], root, [path for path, _ in wheel["files"]]))
            host.js.placeWheel(root, wheel["wheel"], json.dumps(wheel["files"]))
        for wheel in wheels:
            _activate(installed[wheel["name"]])
    finally:
        fibers.release_interrupts()


def _install_wheel_from(location: str, extras: list[str]) -> list[str]:
    """Installs a wheel from a path or a URL, for this session only. Returns the wheel's requirements."""
    import urllib.parse
    import zipfile

    install_for_imports(["micropip"])
    from micropip._utils import check_compatible, parse_wheel_filename
    from micropip.metadata import Metadata

    url = urllib.parse.urlsplit(location)
    filename = urllib.parse.unquote(url.path).rpartition("/")[2]
    try:
        check_compatible(filename)
        name, version, *_ = parse_wheel_filename(filename)
        archive = zipfile.ZipFile(io.BytesIO(_read_wheel(location)))
        members = [member for member in archive.namelist() if not member.endswith("/")]
        if unsafe := [member for member in members if {"", ".", ".."} & set(member.split("/"))]:
            raise ValueError(f"it holds a path that leaves its folder: {unsafe[0]}")
        contents = {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member): archive.read(member) for member in members}
        metadata = next(data for path, data in contents.items() if re.fullmatch(r"[^/]+\.dist-info/METADATA", path))
        requirements = [str(requirement).partition(";")[0] for requirement in Metadata(metadata).requires(extras)]
    except (OSError, ValueError, KeyError, StopIteration, zipfile.BadZipFile) as error:
        raise InstallError(f"{filename} was not installed: {str(error) or 'it has no metadata'}") from None

    install_files(name, str(version), contents)
    _installed_wheel_locations.add(location)
    return requirements


def install_files(name: str, version: str, contents: dict[str, bytes]) -> None:
    """Installs a package from its files' contents, by path in site-packages. The server has no copy of the package."""
    _refuse_if_imported(name, version)
    _register(name, Package(version, SITE_PACKAGES, list(contents)))
    for path, data in contents.items():
        os.makedirs(os.path.dirname(f"{SITE_PACKAGES}/{path}"), exist_ok=True)
        with open(f"{SITE_PACKAGES}/{path}", "wb") as file:
            file.write(data)
    _activate(installed[name])


def _read_wheel(location: str) -> bytes:
    """Returns the bytes at a path or a URL. Checks any `#sha256=` of an HTTP URL."""
    if not location.startswith(("http://", "https://")):
        with open(re.sub(r"^(emfs:|file:(//)?)", "", location), "rb") as file:
            return file.read()
    import hashlib
    import urllib.request

    with urllib.request.urlopen(location, timeout=60) as response:
        data: bytes = response.read()
    expected = location.partition("#sha256=")[2].lower()
    if expected and (actual := hashlib.sha256(data).hexdigest()) != expected:
        raise ValueError(f"its SHA-256 is {actual}, and should be {expected}")
    return data


def _refuse_if_imported(name: str, version: str) -> None:
    """Raises `InstallError` if another version of the package is imported already.

    Modules of two versions in one interpreter fail in ways that nobody could diagnose.
    """
    if (old := installed.get(name)) and old.version != version:
        files = {f"{old.root}/{path}" for path in old.paths}
        if any(getattr(module, "__dict__", {}).get("__file__") in files for module in list(sys.modules.values())):
            raise InstallError(
                f"{name} {version} cannot replace {old.version}, which this session has already imported; "
                "reset the session or use a new one, and install it before importing"
            )


def _register(name: str, package: Package) -> None:
    """Records `package` as installed, after removing the files of any earlier version."""
    if old := installed.get(name):
        _remove_files(old)
    installed[name] = package


def _remove_files(package: Package) -> None:
    for script in package.scripts:
        with contextlib.suppress(OSError):
            os.remove(script)
    for path in (path for path in package.paths if path.startswith("__editable__.")):
        with contextlib.suppress(OSError, ValueError), open(f"{package.root}/{path}", encoding="utf-8") as file:
            sys.path.remove(file.read().strip())
    for path in package.paths:
        with contextlib.suppress(OSError):
            os.remove(f"{package.root}/{path}")
            if "/" in path:
                os.removedirs(os.path.dirname(f"{package.root}/{path}"))


def _invalidate_finder_caches() -> None:
    # Only these finders have stale listings. `importlib.invalidate_caches` would reread the standard library's zip.
    for folder in [folder for folder in sys.path_importer_cache if folder.startswith(SITE_PACKAGES)]:
        del sys.path_importer_cache[folder]
    if metadata := sys.modules.get("importlib.metadata"):
        metadata.MetadataPathFinder.invalidate_caches()


def _activate(package: Package) -> None:
    """Makes a package whose files are in place usable: processes its .pth files and writes its console scripts."""
    _invalidate_finder_caches()
    for path in package.paths:
        if path.endswith(".pth") and "/" not in path:
            site.addpackage(package.root, path, set())
        elif path.endswith(".dist-info/entry_points.txt") and path.count("/") == 1:
            with open(f"{package.root}/{path}", encoding="utf-8", errors="replace") as file:
                package.scripts = scripts.install(file.read())


def _adapt_micropip(micropip: Any) -> None:
    """Redirects micropip's public functions to this module."""

    async def install(
        requirements: str | list[str], *_: object, deps: bool = True, pre: bool = False, **options: Any
    ) -> None:
        """Install packages. The server resolves and downloads them."""
        if options.get("index_urls"):
            raise InstallError(INDEX_IS_FIXED)
        install_requirements([requirements] if isinstance(requirements, str) else requirements, deps=deps, pre=pre)

    def set_index_urls(_urls: object) -> None:
        raise InstallError(INDEX_IS_FIXED)

    micropip.install, micropip.set_index_urls = install, set_index_urls
    micropip.uninstall = lambda packages, **_: uninstall([packages] if isinstance(packages, str) else packages)
    micropip.list = lambda: micropip.package.PackageDict(
        {name: micropip.package.PackageMetadata(name, package.version) for name, package in installed.items()}
    )


def install() -> None:
    hooks.after_import("micropip")(_adapt_micropip)
