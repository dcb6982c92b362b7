"""A clean worker's task: micropip chooses wheels, and the server fetches what it asks for.

Importing this module needs micropip.
"""

import errno
import json
from typing import Any
from urllib.parse import urljoin

from micropip import package_index, transaction
from micropip._vendored.packaging.src.packaging.requirements import InvalidRequirement, Requirement
from micropip._vendored.packaging.src.packaging.specifiers import SpecifierSet
from micropip._vendored.packaging.src.packaging.utils import canonicalize_name
from micropip.metadata import Metadata

from .. import broker, host

_MOST_ROUNDS = 20


def _ask(kind: str, **fields: object) -> tuple[Any, bytes]:
    return broker.request({"resolver": {kind: fields}})


class _Conflict(Exception):
    """A requirement rules out a version that was chosen before it was seen."""


class _Resolution:
    def __init__(self, wanted: dict[str, Any], index_url: str, limits: dict[str, Any]) -> None:
        self.wanted, self.index_url = wanted, index_url
        # The specifiers that each package must meet, from this round and earlier ones.
        self.limits = limits
        self.wheels: dict[str, dict[str, str]] = {}
        self.metadata: dict[str, Any] = {}
        self.expanded: set[tuple[str, str]] = set()
        self.urls: list[str] = []

    def add(self, requirement: Any, parent: str = "") -> None:
        if requirement.url:
            self.urls.append(requirement.url)
            return
        name = canonicalize_name(requirement.name)
        limit = self.limits[name] = self.limits.get(name, SpecifierSet()) & requirement.specifier
        present = self.wanted["installed"].get(name)
        needs = []
        if name in self.wheels:
            if not limit.contains(self.wheels[name]["version"], prereleases=True):
                raise _Conflict
        elif not (present and limit.contains(present, prereleases=True)):
            needs = self.choose(name, limit, parent)
        elif requirement.extras:
            # Its metadata says what the extras need.
            self.choose(name, SpecifierSet(f"=={present}"), parent)
        for extra in requirement.extras:
            if (name, extra) not in self.expanded:
                self.expanded.add((name, extra))
                declared = self.metadata[name].deps
                needs += next(
                    (
                        list(declared[key])
                        for key in declared
                        if key and canonicalize_name(key) == canonicalize_name(extra)
                    ),
                    [],
                )
        for need in [] if self.wanted["no_deps"] else sorted(needs, key=str):
            self.add(need, name)

    def choose(self, name: str, limit: Any, parent: str) -> list[Any]:
        """Takes Pyodide's build if it fits and can be had, and else the index's. Returns what it requires."""
        locked, _ = _ask("locked", name=name)
        label = f"{name}{limit}" + (f" (which {parent} needs)" if parent else "")
        preferred, excuse = [], ""
        if locked and limit.contains(locked["version"], prereleases=True):
            try:
                self.take(name, locked["version"], *_ask("locked_wheel", name=name))
                return [Requirement(need) for need in locked["depends"]]
            except OSError as error:
                if not _is_unavailable(error):
                    raise ValueError(error.strerror) from None
                preferred, excuse = (
                    [SpecifierSet(f"=={locked['version']}")],
                    f"from the package source, {error.strerror}; ",
                )
        try:
            wheel = self.search(name, [*preferred, limit], locked)
            self.take(name, str(wheel.version), *_ask("wheel", url=wheel.url, sha256=wheel.sha256))
        except FileNotFoundError:
            raise ValueError(f"cannot install {label}: {excuse}the index has no such package; check its name") from None
        except OSError as error:
            raise ValueError(
                f"cannot install {label}: {excuse}{'from the index, ' * bool(excuse)}{error.strerror}"
            ) from None
        except LookupError as error:
            raise ValueError(f"cannot install {label}: {excuse}{error}") from None
        return list(self.metadata[name].requires([]))

    def search(self, name: str, limits: list[Any], locked: Any) -> Any:
        url = f"{self.index_url}/{name}/"
        page = _ask("page", url=url)[1].decode(errors="replace")
        listing = (
            json.loads(page) if page.lstrip().startswith("{") else package_index.from_project_details_html(page, name)
        )
        for file in listing["files"]:
            file["url"] = urljoin(url, file["url"])
        for limit in limits:
            requirement = Requirement(f"{name}{limit}")
            requirement.specifier.prereleases = self.wanted["pre"] or None
            try:
                return transaction.find_wheel(package_index.ProjectInfo.from_simple_json_api(listing), requirement)
            except ValueError:
                continue
        releases = package_index.ProjectInfo.from_simple_json_api(listing).releases
        usable = [str(version) for version, wheels in releases.items() if any(wheels)][-5:] + (
            [locked["version"]] if locked else []
        )
        if usable and str(limits[-1]):
            raise LookupError(
                f"no version that fits runs in WebAssembly; some that do: {', '.join(dict.fromkeys(usable))}"
            )
        raise LookupError(
            "the index has no pure-Python or WebAssembly wheel of it, so it cannot run here; use another package"
        )

    def take(self, name: str, version: str, sha256: str, metadata: bytes) -> None:
        self.wheels[name] = {"name": name, "version": version, "sha256": sha256}
        self.metadata[name] = Metadata(metadata)


def _is_unavailable(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.EHOSTUNREACH)


def resolve(wanted: dict[str, Any], index_url: str | None) -> None:
    try:
        requirements = [Requirement(text) for text in wanted["requirements"]]
    except InvalidRequirement as error:
        raise ValueError(f"not a requirement such as 'tabulate>=0.9': {error}") from None
    requirements = [r for r in requirements if r.marker is None or r.marker.evaluate({"extra": ""})]
    limits: dict[str, Any] = {}
    for _ in range(_MOST_ROUNDS):
        resolution = _Resolution(wanted, index_url or package_index.DEFAULT_INDEX_URLS[0], limits)
        try:
            for requirement in requirements:
                resolution.add(requirement)
        except _Conflict:
            continue
        answer = {"wheels": list(resolution.wheels.values()), "urls": resolution.urls}
        host.report("payload", json.dumps(answer).encode(), size=None)
        return
    raise ValueError("the requirements conflict; install them one at a time to see how")
