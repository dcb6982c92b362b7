"""Lists the releases of a package that can run here, for resolver.py. The server does all fetching.

A release comes from the session (already installed), from Pyodide's own builds (called "locked", after Pyodide's lock
file), or from the package index. Importing this module needs micropip, which reads the index's pages and knows which
wheels fit this platform.
"""

import contextlib
import errno
import functools
import json
import platform
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from micropip import package_index, transaction
from micropip._vendored.packaging.src.packaging.requirements import Requirement
from micropip._vendored.packaging.src.packaging.specifiers import InvalidSpecifier, SpecifierSet
from micropip._vendored.packaging.src.packaging.utils import canonicalize_name
from micropip.metadata import Metadata

from .. import broker


def ask_server(kind: str, **fields: object) -> tuple[Any, bytes]:
    """Sends the server a resolver request of this `kind`, and returns the answer's value and blob."""
    return broker.request({"resolver": {kind: fields}})


class Unavailable(ValueError):
    """A suitable release cannot be fetched at the moment. Falling back to an older release would only hide that."""


@dataclass(eq=False)
class Release:
    """One version of a package, with its requirements."""

    name: str
    version: str
    requires: list[Any] = field(default_factory=list)
    metadata: Any = None
    # `sha256` and `wheel` are both unset for the installed release. Only `wheel` is set while just the metadata has
    # been downloaded.
    sha256: str | None = None
    wheel: Any = None

    def download(self) -> str | None:
        """Has the server download the wheel if need be, and returns its SHA-256, or `None` if it is installed."""
        if self.wheel and not self.sha256:
            self.sha256 = ask_server("wheel", url=self.wheel.url, sha256=self.wheel.sha256)[0]
        return self.sha256


class _IndexPage:
    """The wheels that the index lists for one package and this version of Python."""

    def __init__(self, index_url: str, name: str) -> None:
        address, content = ask_server("page", url=f"{index_url}/{name}/")
        page = content.decode(errors="replace")
        is_json = page.lstrip().startswith("{")
        listing = json.loads(page) if is_json else package_index.from_project_details_html(page, name)
        listing["files"] = [
            {**file, "url": urljoin(address, file["url"])}
            for file in listing["files"]
            if file["filename"].endswith(".whl") and _suits_this_python(file.get("requires-python") or "")
        ]
        self.urls = {file["filename"]: file["url"] for file in listing["files"]}
        releases = package_index.ProjectInfo.from_simple_json_api(listing).releases
        self._versions = sorted(releases, reverse=True)
        self._best_wheel = functools.cache(lambda version: transaction._find_best_wheel(releases[version]))

    def wheels(self, specifier: Any, pre: bool, preferred: str | None) -> Iterator[Any]:
        """Yields the wheels within `specifier`, best first. Yields a yanked wheel only if its version is pinned."""
        is_pinned = any(part.operator in ("==", "===") and "*" not in part.version for part in specifier)
        versions = specifier.filter(self._versions, prereleases=pre or None)
        for version in sorted(versions, key=lambda version: str(version) != preferred):
            if (wheel := self._best_wheel(version)) and (is_pinned or not wheel.yanked):
                yield wheel


@functools.cache
def _suits_this_python(specifier: str) -> bool:
    with contextlib.suppress(InvalidSpecifier):
        return bool(SpecifierSet(specifier).contains(platform.python_version()))
    return True


class Project:
    """All releases of one package: in the session, in Pyodide's distribution and on the index."""

    def __init__(self, name: str, installed: str | None, index_url: str, pre: bool) -> None:
        self.name, self._index_url, self._pre = name, index_url, pre
        self._installed = Release(name, installed) if installed else None
        self._locked = ask_server("locked", name=name)[0]
        self._locked_version: str | None = self._locked["version"] if self._locked else None
        self._from_index: dict[str, Release] = {}
        # Why Pyodide's build could not be fetched, and why a release of the index could not be had offline.
        self._source_failure, self._offline_failure = "", ""

    def releases(self, specifier: Any) -> Iterator[Release]:
        """Yields the releases within `specifier`, best first: the installed one, Pyodide's build, then the index's."""
        installed_fits = self._installed is not None and specifier.contains(self._installed.version, prereleases=True)
        if self._installed and installed_fits:
            yield self._installed
        try:
            yield from self._downloadable_releases(specifier)
        except Unavailable:
            if not installed_fits:
                raise

    def requirements(self, release: Release, extra: str) -> list[Any]:
        """Returns the requirements that `extra` adds to `release`."""
        if release.metadata is None:
            downloadable = next(self._downloadable_releases(SpecifierSet(f"=={release.version}")), None)
            if downloadable is None:
                raise Unavailable(f"cannot install {self.name}[{extra}]: its release {release.version} is not on offer")
            release.metadata = downloadable.metadata
        declared = release.metadata.deps
        return [each for key in declared if key and canonicalize_name(key) == extra for each in declared[key]]

    def explain_absence(self) -> str:
        """Returns the reason to give the user when no release is within a specifier."""
        if self._offline_failure:
            return self._offline_failure
        wheels = self._index_page.wheels(SpecifierSet(), False, None) if self._index_page else []
        usable = [str(wheel.version) for wheel in wheels][:5] + ([self._locked_version] if self._locked_version else [])
        if usable:
            return f"no version that fits runs in WebAssembly; some that do: {', '.join(dict.fromkeys(usable))}"
        if self._index_page is None:
            return "there is no such package; check its name"
        advice = ask_server("advice", name=self.name)[0] or "it cannot run here; use another package"
        return f"it has no pure-Python or WebAssembly wheel, so {advice}"

    @functools.cached_property
    def _index_page(self) -> _IndexPage | None:
        try:
            return _IndexPage(self._index_url, self.name)
        except FileNotFoundError:
            return None

    def _downloadable_releases(self, specifier: Any) -> Iterator[Release]:
        """Yields Pyodide's build and then the index's releases. Raises `Unavailable` if fetching leaves none."""
        locked_fits = self._locked_version is not None and specifier.contains(self._locked_version, prereleases=True)
        found = False
        if locked_fits and self._pyodide_build:
            found = True
            yield self._pyodide_build
        try:
            for release in self._index_releases(specifier):
                found = True
                yield release
        except OSError as error:
            if not found:
                source = f"from the package source, {self._source_failure}; from the index, " if locked_fits else ""
                raise Unavailable(f"cannot install {self.name}: {source}{error.strerror}") from None
        if locked_fits and not found:
            raise Unavailable(
                f"cannot install {self.name}: it runs here as Pyodide's build, but {self._source_failure}, and the "
                f"index has no wheel for WebAssembly. Put {self._locked['file_name']} in the package source "
                "(--package-base-url)"
            )

    @functools.cached_property
    def _pyodide_build(self) -> Release | None:
        try:
            sha256, metadata = ask_server("locked_wheel", name=self.name)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EHOSTUNREACH):
                raise Unavailable(error.strerror) from None
            self._source_failure = str(error.strerror)
            return None
        requires = [Requirement(each) for each in self._locked["depends"]]
        return Release(self.name, self._locked["version"], requires, Metadata(metadata), sha256)

    def _index_releases(self, specifier: Any) -> Iterator[Release]:
        if self._index_page is None:
            return
        # Playwright's pinned wheel is built for the host's platform, so micropip would skip it.
        if self.name == "playwright" and self._source_failure:
            version, url = self._locked["version"], self._index_page.urls.get(self._locked["file_name"])
            if url and version not in self._from_index:
                sha256, metadata = ask_server("wheel", url=url, sha256=self._locked["sha256"])
                self._from_index[version] = Release(self.name, version, [], Metadata(metadata), sha256)
            if url and specifier.contains(version):
                yield self._from_index[version]
            return
        for wheel in self._index_page.wheels(specifier, self._pre, self._locked_version):
            version = str(wheel.version)
            try:
                if version not in self._from_index:
                    self._from_index[version] = self._release_from_wheel(wheel)
            except OSError as error:
                # Offline, an older release may be the one that was fetched.
                if error.errno != errno.ENETDOWN:
                    raise
                self._offline_failure = str(error.strerror)
            else:
                yield self._from_index[version]

    def _release_from_wheel(self, wheel: Any) -> Release:
        """Returns the release of an index's wheel, with the requirements from its metadata.

        The first release that is tried is usually chosen, so its whole wheel is downloaded. For later releases, only
        the metadata is downloaded if the index offers it.
        """
        sha256, text = None, b""
        if self._from_index and wheel.core_metadata:
            with contextlib.suppress(OSError):
                text = ask_server("page", url=f"{wheel.url.partition('#')[0]}.metadata")[1]
        if not text:
            sha256, text = ask_server("wheel", url=wheel.url, sha256=wheel.sha256)
        metadata = Metadata(text)
        return Release(self.name, str(wheel.version), list(metadata.requires([])), metadata, sha256, wheel)
