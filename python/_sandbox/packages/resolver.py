"""A clean worker's task: chooses wheels with micropip's parts, while the server fetches what it asks for.

Importing this module needs micropip.
"""

import contextlib
import errno
import functools
import json
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from micropip import package_index, transaction
from micropip._vendored.packaging.src.packaging.requirements import InvalidRequirement, Requirement
from micropip._vendored.packaging.src.packaging.specifiers import InvalidSpecifier, SpecifierSet
from micropip._vendored.packaging.src.packaging.utils import canonicalize_name
from micropip.metadata import Metadata

from .. import broker, host

# Each may cost a download.
_MOST_RETRIES = 30


def _ask(kind: str, **fields: object) -> tuple[Any, bytes]:
    return broker.request({"resolver": {kind: fields}})


class _Need:
    """A requirement, and the package that has it, if not the user."""

    def __init__(self, requirement: Any, parent: str = "") -> None:
        self.name: str = canonicalize_name(requirement.name)
        self.limit, self.url, self.parent = requirement.specifier, requirement.url, parent
        self.extras = {canonicalize_name(extra) for extra in requirement.extras}

    def __str__(self) -> str:
        return f"{self.name}{self.limit}" + (f" (which {self.parent} needs)" if self.parent else "")


@dataclass
class _Release:
    version: str
    # None if the session has it already.
    sha256: str | None
    requires: list[Any]
    metadata: Any


class _Conflict(ValueError):
    """Another version of one of `culprits` might avoid it."""

    def __init__(self, needs: list[_Need], culprits: set[str]) -> None:
        sides = " and ".join(dict.fromkeys(str(need) for need in needs if need.limit))
        super().__init__(f"the requirements conflict: no release that runs here suits {sides}")
        self.needs, self.culprits = needs, culprits


class _Project:
    """What the index has of a package."""

    def __init__(self, index_url: str, name: str) -> None:
        url = f"{index_url}/{name}/"
        page = _ask("page", url=url)[1].decode(errors="replace")
        is_json = page.lstrip().startswith("{")
        listing = json.loads(page) if is_json else package_index.from_project_details_html(page, name)
        listing["files"] = [
            {**file, "url": urljoin(url, file["url"])}
            for file in listing["files"]
            if file["filename"].endswith(".whl") and _suits_this_python(file.get("requires-python") or "")
        ]
        self.urls = {file["filename"]: file["url"] for file in listing["files"]}
        releases = package_index.ProjectInfo.from_simple_json_api(listing).releases
        self.versions = sorted(releases, reverse=True)
        self.wheel = functools.cache(lambda version: transaction._find_best_wheel(releases[version]))

    def wheels(self, limit: Any, pre: bool, preferred: str | None) -> Iterator[Any]:
        """The best first. A yanked one comes only if it is asked for by its version."""
        is_pinned = any(part.operator in ("==", "===") and "*" not in part.version for part in limit)
        versions = limit.filter(self.versions, prereleases=pre or None)
        for version in sorted(versions, key=lambda version: str(version) != preferred):
            if (wheel := self.wheel(version)) and (is_pinned or not wheel.yanked):
                yield wheel


@functools.cache
def _suits_this_python(limit: str) -> bool:
    with contextlib.suppress(InvalidSpecifier):
        return bool(SpecifierSet(limit).contains(platform.python_version()))
    return True


class _Resolver:
    def __init__(self, wanted: dict[str, Any], index_url: str) -> None:
        self.wanted = wanted
        self.project = functools.cache(functools.partial(_Project, index_url))
        self.retries = 0

    def solve(self, needs: list[_Need], done: int, chosen: dict[str, _Release]) -> dict[str, object]:
        """Meets the needs from `done` on, breadth first."""
        while done < len(needs):
            need = needs[done]
            if not need.url:
                if need.name not in chosen:
                    return self.choose(needs, done, chosen)
                if not need.limit.contains(chosen[need.name].version, prereleases=True):
                    raise _Conflict(_about(need.name, needs), {need.name, need.parent})
                earlier = {extra for other in _about(need.name, needs[:done]) for extra in other.extras}
                needs = needs + self.needs_of(need.name, self.extras(need, chosen[need.name], need.extras - earlier))
            done += 1
        wheels = [{"name": name, "version": r.version, "sha256": r.sha256} for name, r in chosen.items() if r.sha256]
        return {"wheels": wheels, "urls": [need.url for need in needs if need.url]}

    def choose(self, needs: list[_Need], done: int, chosen: dict[str, _Release]) -> dict[str, object]:
        """Tries the releases of a package. After a conflict, it goes back only to a choice that had a part in it."""
        name = needs[done].name
        own = _about(name, needs)
        culprits, first = {need.parent for need in own}, None
        for release in self.releases(own):
            try:
                return self.solve(needs + self.needs_of(name, release.requires), done, {**chosen, name: release})
            except _Conflict as conflict:
                if name not in conflict.culprits:
                    raise
                first = first or conflict
                culprits |= conflict.culprits
                # `releases` now skips those that would fail in the same way.
                own += [need for need in _about(name, conflict.needs) if need not in own]
            self.retries += 1
            if self.retries > _MOST_RETRIES:
                raise ValueError(str(first))
        failure = first or _Conflict(own, culprits)
        failure.culprits = culprits - {name}
        raise failure

    def needs_of(self, parent: str, requirements: list[Any]) -> list[_Need]:
        return [] if self.wanted["no_deps"] else [_Need(each, parent) for each in sorted(requirements, key=str)]

    def extras(self, need: _Need, release: _Release, extras: set[str]) -> list[Any]:
        if not extras:
            return []
        if release.metadata is None:
            release.metadata = next(self.downloads([_Need(Requirement(f"{need.name}=={release.version}"))])).metadata
        declared = release.metadata.deps
        return [each for key in declared if key and canonicalize_name(key) in extras for each in declared[key]]

    def releases(self, needs: list[_Need]) -> Iterator[_Release]:
        """Those that meet `needs`, which may grow meanwhile. The session's own comes first."""
        if (present := self.wanted["installed"].get(needs[0].name)) and _meets(present, needs):
            yield _Release(present, None, [], None)
        yield from self.downloads(needs)

    def downloads(self, needs: list[_Need]) -> Iterator[_Release]:
        """Pyodide's build if it fits and can be had, and then the index's. Raises if no choice could help."""
        name = needs[0].name
        locked, _ = _ask("locked", name=name)
        pinned, excuse, found = locked and locked["version"], "", False
        if locked and _meets(pinned, needs):
            try:
                sha256, metadata = _ask("locked_wheel", name=name)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.EHOSTUNREACH):
                    raise ValueError(error.strerror) from None
                excuse = f"from the package source, {error.strerror}; from the index, "
            else:
                found = True
                yield _Release(pinned, sha256, [Requirement(each) for each in locked["depends"]], Metadata(metadata))
        try:
            # Playwright's pinned wheel is built for the host, so micropip would pass it over.
            if name == "playwright" and excuse and (url := self.project(name).urls.get(locked["file_name"])):
                sha256, metadata = _ask("wheel", url=url, sha256=locked["sha256"])
                yield _Release(pinned, sha256, [], Metadata(metadata))
                return
            for release in self.from_index(needs, pinned):
                found = True
                yield release
            if found or len({str(need.limit) for need in needs if need.limit}) > 1:
                return
            usable = [str(wheel.version) for wheel in self.project(name).wheels(SpecifierSet(), False, None)][:5]
            reason = "it has no pure-Python or WebAssembly wheel, so it cannot run here; use another package"
        except FileNotFoundError:
            usable, reason = [], "there is no such package; check its name"
        except OSError as error:
            if found:
                return
            raise ValueError(f"cannot install {needs[0]}: {excuse}{error.strerror}") from None
        if usable := usable + ([pinned] if pinned and not excuse else []):
            reason = f"no version that fits runs in WebAssembly; some that do: {', '.join(dict.fromkeys(usable))}"
        if not found:
            raise ValueError(f"cannot install {next((n for n in needs if n.limit), needs[0])}: {excuse}{reason}")

    def from_index(self, needs: list[_Need], preferred: str | None) -> Iterator[_Release]:
        limit = SpecifierSet(",".join(str(need.limit) for need in needs))
        uncached = None
        for wheel in self.project(needs[0].name).wheels(limit, self.wanted["pre"], preferred):
            if not _meets(str(wheel.version), needs):
                continue
            try:
                sha256, text = _ask("wheel", url=wheel.url, sha256=wheel.sha256)
            except OSError as error:
                # Offline, an older release may be the one that was fetched.
                if error.errno != errno.ENETDOWN:
                    raise OSError(errno.EIO, error.strerror) from None
                uncached = error
                continue
            metadata = Metadata(text)
            yield _Release(str(wheel.version), sha256, list(metadata.requires([])), metadata)
        if uncached:
            raise uncached


def _about(name: str, needs: list[_Need]) -> list[_Need]:
    return [need for need in needs if need.name == name and not need.url]


def _meets(version: str, needs: list[_Need]) -> bool:
    return all(need.limit.contains(version, prereleases=True) for need in needs)


def resolve(wanted: dict[str, Any], index_url: str | None) -> None:
    try:
        requirements = [Requirement(text) for text in wanted["requirements"]]
    except InvalidRequirement as error:
        raise ValueError(f"not a requirement such as 'tabulate>=0.9': {error}") from None
    needs = [_Need(each) for each in requirements if each.marker is None or each.marker.evaluate({"extra": ""})]
    answer = _Resolver(wanted, index_url or package_index.DEFAULT_INDEX_URLS[0]).solve(needs, 0, {})
    host.report("payload", json.dumps(answer).encode(), size=None)
