"""Puts wheels in site-packages. What is installed is part of the session's state, and rolls back with it."""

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

_SHARED_LIBRARIES = "/usr/lib"
INDEX_IS_FIXED = (
    "the index is the server's to choose (--index-url); give a wheel's URL instead, which needs --net or --allow-host"
)
# PEP 723
_SCRIPT_HEADER = re.compile(r"(?m)^# /// script\r?$\n(?P<body>(?:^#(?: .*)?\r?$\n)*?)^# ///\r?$")
_WHEEL_REFERENCE = re.compile(r"(?:[\w.-]+\s*(?:\[(?P<extras>.*?)\])?\s*@\s*)?(?P<where>\S.*\.whl)(?:[?#]\S*)?")
_SOURCE_REFERENCE = re.compile(r"(?:[^;@]*@\s*)?[\w+]+://|[./]|\S+\.(?:tar\.gz|zip)$")


class InstallError(ValueError):
    """A ValueError, as micropip's are."""

    # A traceback then shows the name alone.
    __module__ = "builtins"


@dataclass
class Package:
    version: str
    root: str
    paths: list[str]
    scripts: list[str] = field(default_factory=list)


installed: dict[str, Package] = {}
# Wheels by URL that are in already, in case they require each other.
_fetched: set[str] = set()


def install_providers(modules: list[str]) -> None:
    """For an import, which has no remarks to make."""
    _install({"imports": modules})


def install_quietly(package: str) -> None:
    """For a package that the user did not name, so that the resolver's notes would only puzzle."""
    _install({"requirements": [package]})


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def install_requirements(
    requirements: Iterable[str], *, deps: bool = True, pre: bool = False, upgrade: bool = False
) -> None:
    names = []
    for requirement in filter(None, map(str.strip, requirements)):
        if reference := _WHEEL_REFERENCE.fullmatch(requirement):
            where = requirement[reference.start("where") :]
            needs = _install_own_wheel(where, re.findall(r"[\w.-]+", reference["extras"] or ""))
            names += needs if deps else []
        elif _SOURCE_REFERENCE.match(requirement):
            raise InstallError(
                f"cannot install {requirement}: nothing can be built here, so only wheels install, "
                "or with -e a pure-Python project's folder"
            )
        else:
            names.append(requirement)
    # The resolver is not told of these, so it chooses afresh.
    stale = {canonical(re.split(r"[^\w.-]", name)[0]) for name in names if upgrade}
    names += [f"{n}>={installed[n].version}" for n in map(canonical, names) if n in stale and n in installed]
    if names:
        for note in _install({"requirements": names, "no_deps": not deps, "pre": pre}, ignoring=stale):
            host.note(note)


def uninstall(names: Iterable[str]) -> None:
    for name in map(canonical, names):
        if package := installed.pop(name, None):
            _remove(package)
    _forget_listings()


def script_requirements(source: str) -> list[str]:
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


def _install(wanted: dict[str, object], ignoring: Container[str] = ()) -> list[str]:
    """Returns the resolver's notes."""
    versions = {name: package.version for name, package in installed.items() if name not in ignoring}
    try:
        answer, _ = broker.request({"install": {**wanted, "installed": versions}})
    except OSError as error:
        raise InstallError(error.strerror) from None
    # Another thread may have installed some meanwhile.
    wheels = [
        w for w in answer["packages"] if w["name"] not in installed or installed[w["name"]].version != w["version"]
    ]
    for wheel in wheels:
        _refuse_if_imported(wheel["name"], wheel["version"])
    place(wheels)
    install_requirements(url for url in answer["urls"] if url not in _fetched)
    return list(answer["notes"])


def place(wheels: list[dict[str, Any]]) -> None:
    """Installs wheels that the server has described. An interrupt waits, so that none is left without the others."""
    fibers.hold_interrupts()
    try:
        for wheel in wheels:
            root = _SHARED_LIBRARIES if wheel["library"] else SITE_PACKAGES
            _replace(wheel["name"], Package(wheel["version"], root, [path for path, _ in wheel["files"]]))
            host.js.placeWheel(root, wheel["wheel"], json.dumps(wheel["files"]))
        for wheel in wheels:
            _activate(installed[wheel["name"]])
    finally:
        fibers.release_interrupts()


def _install_own_wheel(where: str, extras: list[str]) -> list[str]:
    """Installs a wheel from a file or a URL, which stays with this session. Returns its requirements."""
    import urllib.parse
    import zipfile

    install_providers(["micropip"])
    from micropip._utils import check_compatible, parse_wheel_filename
    from micropip.metadata import Metadata

    url = urllib.parse.urlsplit(where)
    filename = urllib.parse.unquote(url.path).rpartition("/")[2]
    try:
        check_compatible(filename)
        name, version, *_ = parse_wheel_filename(filename)
        archive = zipfile.ZipFile(io.BytesIO(_read(where)))
        members = [member for member in archive.namelist() if not member.endswith("/")]
        if unsafe := [member for member in members if {"", ".", ".."} & set(member.split("/"))]:
            raise ValueError(f"it holds a path that leaves its folder: {unsafe[0]}")
        contents = {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member): archive.read(member) for member in members}
        metadata = next(data for path, data in contents.items() if re.fullmatch(r"[^/]+\.dist-info/METADATA", path))
        requirements = [str(need).partition(";")[0] for need in Metadata(metadata).requires(extras)]
    except (OSError, ValueError, KeyError, StopIteration, zipfile.BadZipFile) as error:
        raise InstallError(f"{filename} was not installed: {str(error) or 'it has no metadata'}") from None

    install_files(name, str(version), contents)
    _fetched.add(where)
    return requirements


def install_files(name: str, version: str, contents: dict[str, bytes]) -> None:
    """For a package that is the session's own."""
    _refuse_if_imported(name, version)
    _replace(name, Package(version, SITE_PACKAGES, list(contents)))
    for path, data in contents.items():
        os.makedirs(os.path.dirname(f"{SITE_PACKAGES}/{path}"), exist_ok=True)
        with open(f"{SITE_PACKAGES}/{path}", "wb") as file:
            file.write(data)
    _activate(installed[name])


def _read(where: str) -> bytes:
    if not where.startswith(("http://", "https://")):
        with open(re.sub(r"^(emfs:|file:(//)?)", "", where), "rb") as file:
            return file.read()
    import hashlib
    import urllib.request

    with urllib.request.urlopen(where, timeout=60) as response:
        data: bytes = response.read()
    expected = where.partition("#sha256=")[2].lower()
    if expected and (actual := hashlib.sha256(data).hexdigest()) != expected:
        raise ValueError(f"its SHA-256 is {actual}, and should be {expected}")
    return data


def _refuse_if_imported(name: str, version: str) -> None:
    """Modules of two versions in one interpreter fail in ways that nobody could diagnose."""
    if (old := installed.get(name)) and old.version != version:
        files = {f"{old.root}/{path}" for path in old.paths}
        if any(getattr(module, "__dict__", {}).get("__file__") in files for module in list(sys.modules.values())):
            raise InstallError(
                f"{name} {version} cannot replace {old.version}, which this session has already imported; "
                "reset the session or use a new one, and install it before importing"
            )


def _replace(name: str, package: Package) -> None:
    if old := installed.get(name):
        _remove(old)
    installed[name] = package


def _remove(package: Package) -> None:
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


def _forget_listings() -> None:
    # Only these finders have stale listings. `importlib.invalidate_caches` would reread the standard library's zip.
    for folder in [folder for folder in sys.path_importer_cache if folder.startswith(SITE_PACKAGES)]:
        del sys.path_importer_cache[folder]
    if metadata := sys.modules.get("importlib.metadata"):
        metadata.MetadataPathFinder.invalidate_caches()


def _activate(package: Package) -> None:
    _forget_listings()
    for path in package.paths:
        if path.endswith(".pth") and "/" not in path:
            site.addpackage(package.root, path, set())
        elif path.endswith(".dist-info/entry_points.txt") and path.count("/") == 1:
            with open(f"{package.root}/{path}", encoding="utf-8", errors="replace") as file:
                package.scripts = scripts.install(file.read())


def _adapt_micropip(micropip: Any) -> None:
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
