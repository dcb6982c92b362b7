"""For the resolver: the releases of a package that run here. The server fetches what this asks for.

Importing this module needs micropip, which reads the index's pages and knows which wheels fit this platform.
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


def ask(kind: str, **fields: object) -> tuple[Any, bytes]:
    return broker.request({"resolver": {kind: fields}})


class Unavailable(ValueError):
    """A release that would do cannot be had just now. Stepping back to an older one would only hide that."""


@dataclass(eq=False)
class Release:
    name: str
    version: str
    requires: list[Any] = field(default_factory=list)
    metadata: Any = None
    # Neither is set for the release that the session has. Only `wheel` is, if just the metadata was downloaded.
    sha256: str | None = None
    wheel: Any = None

    def download(self) -> str | None:
        """The wheel's hash, by which the server knows it."""
        if self.wheel and not self.sha256:
            self.sha256 = ask("wheel", url=self.wheel.url, sha256=self.wheel.sha256)[0]
        return self.sha256


class _Listing:
    """What the index has of a package."""

    def __init__(self, index_url: str, name: str) -> None:
        address, content = ask("page", url=f"{index_url}/{name}/")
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
        self._wheel = functools.cache(lambda version: transaction._find_best_wheel(releases[version]))

    def wheels(self, limit: Any, pre: bool, preferred: str | None) -> Iterator[Any]:
        """The best first. A yanked one comes only if it is asked for by its version."""
        is_pinned = any(part.operator in ("==", "===") and "*" not in part.version for part in limit)
        versions = limit.filter(self._versions, prereleases=pre or None)
        for version in sorted(versions, key=lambda version: str(version) != preferred):
            if (wheel := self._wheel(version)) and (is_pinned or not wheel.yanked):
                yield wheel


@functools.cache
def _suits_this_python(limit: str) -> bool:
    with contextlib.suppress(InvalidSpecifier):
        return bool(SpecifierSet(limit).contains(platform.python_version()))
    return True


class Project:
    """A package, as the session, Pyodide's distribution and the index have it."""

    def __init__(self, name: str, installed: str | None, index_url: str, pre: bool) -> None:
        self.name, self._index_url, self._pre = name, index_url, pre
        self._installed = Release(name, installed) if installed else None
        self._locked = ask("locked", name=name)[0]
        self._locked_version: str | None = self._locked["version"] if self._locked else None
        self._from_index: dict[str, Release] = {}
        # Why Pyodide's build could not be had, and why a release of the index could not be had offline.
        self._source_failure, self._offline_failure = "", ""

    def releases(self, limit: Any) -> Iterator[Release]:
        """Those within `limit`, the best first: the session's own, Pyodide's build, and then the index's."""
        has_own = self._installed is not None and limit.contains(self._installed.version, prereleases=True)
        if self._installed and has_own:
            yield self._installed
        try:
            yield from self._downloads(limit)
        except Unavailable:
            if not has_own:
                raise

    def requirements(self, release: Release, extra: str) -> list[Any]:
        """What one of its extras adds to a release's requirements."""
        if release.metadata is None:
            twin = next(self._downloads(SpecifierSet(f"=={release.version}")), None)
            if twin is None:
                raise Unavailable(f"cannot install {self.name}[{extra}]: its release {release.version} is not on offer")
            release.metadata = twin.metadata
        declared = release.metadata.deps
        return [each for key in declared if key and canonicalize_name(key) == extra for each in declared[key]]

    def explain_absence(self) -> str:
        """Why no release is within some limit."""
        if self._offline_failure:
            return self._offline_failure
        wheels = self._listing.wheels(SpecifierSet(), False, None) if self._listing else []
        usable = [str(wheel.version) for wheel in wheels][:5] + ([self._locked_version] if self._locked_version else [])
        if usable:
            return f"no version that fits runs in WebAssembly; some that do: {', '.join(dict.fromkeys(usable))}"
        if self._listing is None:
            return "there is no such package; check its name"
        advice = ask("advice", name=self.name)[0] or "it cannot run here; use another package"
        return f"it has no pure-Python or WebAssembly wheel, so {advice}"

    @functools.cached_property
    def _listing(self) -> _Listing | None:
        try:
            return _Listing(self._index_url, self.name)
        except FileNotFoundError:
            return None

    def _downloads(self, limit: Any) -> Iterator[Release]:
        suits_lock = self._locked_version is not None and limit.contains(self._locked_version, prereleases=True)
        found = False
        if suits_lock and self._pyodides_build:
            found = True
            yield self._pyodides_build
        try:
            for release in self._indexs_releases(limit):
                found = True
                yield release
        except OSError as error:
            if not found:
                source = f"from the package source, {self._source_failure}; from the index, " if suits_lock else ""
                raise Unavailable(f"cannot install {self.name}: {source}{error.strerror}") from None
        if suits_lock and not found:
            raise Unavailable(
                f"cannot install {self.name}: it runs here as Pyodide's build, but {self._source_failure}, and the "
                f"index has no wheel for WebAssembly. Put {self._locked['file_name']} in the package source "
                "(--package-base-url)"
            )

    @functools.cached_property
    def _pyodides_build(self) -> Release | None:
        try:
            sha256, metadata = ask("locked_wheel", name=self.name)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EHOSTUNREACH):
                raise Unavailable(error.strerror) from None
            self._source_failure = str(error.strerror)
            return None
        requires = [Requirement(each) for each in self._locked["depends"]]
        return Release(self.name, self._locked["version"], requires, Metadata(metadata), sha256)

    def _indexs_releases(self, limit: Any) -> Iterator[Release]:
        if self._listing is None:
            return
        # Playwright's pinned wheel is built for the host, so micropip would pass it over.
        if self.name == "playwright" and self._source_failure:
            version, url = self._locked["version"], self._listing.urls.get(self._locked["file_name"])
            if url and version not in self._from_index:
                sha256, metadata = ask("wheel", url=url, sha256=self._locked["sha256"])
                self._from_index[version] = Release(self.name, version, [], Metadata(metadata), sha256)
            if url and limit.contains(version):
                yield self._from_index[version]
            return
        for wheel in self._listing.wheels(limit, self._pre, self._locked_version):
            version = str(wheel.version)
            try:
                if version not in self._from_index:
                    self._from_index[version] = self._read(wheel)
            except OSError as error:
                # Offline, an older release may be the one that was fetched.
                if error.errno != errno.ENETDOWN:
                    raise
                self._offline_failure = str(error.strerror)
            else:
                yield self._from_index[version]

    def _read(self, wheel: Any) -> Release:
        """The first release that is tried is mostly taken. Of later ones the metadata will do, if it is on offer."""
        sha256, text = None, b""
        if self._from_index and wheel.core_metadata:
            with contextlib.suppress(OSError):
                text = ask("page", url=f"{wheel.url.partition('#')[0]}.metadata")[1]
        if not text:
            sha256, text = ask("wheel", url=wheel.url, sha256=wheel.sha256)
        metadata = Metadata(text)
        return Release(self.name, str(wheel.version), list(metadata.requires([])), metadata, sha256, wheel)
