"""A clean worker's task: chooses a release of each package, with resolvelib as pip does.

Importing this module needs micropip and resolvelib.
"""

import collections
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import resolvelib
from micropip import package_index
from micropip._vendored.packaging.src.packaging.requirements import InvalidRequirement, Requirement
from micropip._vendored.packaging.src.packaging.specifiers import SpecifierSet
from micropip._vendored.packaging.src.packaging.utils import canonicalize_name

from .. import host
from .releases import Project, Release, ask

# Each release that is tried may cost a download, and a far older one is seldom what the user wants.
_MOST_RELEASES_TRIED = 30
_MOST_ROUNDS = 2000

# A package's name, and one of its extras or "". As in pip, an extra is a package that needs the plain one.
type Key = tuple[str, str]


class _Need(NamedTuple):
    name: str
    extra: str
    limit: Any
    # The package that has this requirement, unless it is the user's.
    parent: str = ""

    def __str__(self) -> str:
        return f"{self.name}{self.limit}" + (f" (which {self.parent} needs)" if self.parent else "")


class _Candidate(NamedTuple):
    name: str
    extra: str
    release: Release


def _needs(requirements: Iterable[Any], parent: str = "") -> list[_Need]:
    return [
        _Need(canonicalize_name(each.name), extra, each.specifier, parent)
        for each in requirements
        if not each.url
        for extra in ["", *sorted(map(canonicalize_name, each.extras))]
    ]


class _Provider(resolvelib.AbstractProvider):  # type: ignore[misc]
    def __init__(self, wanted: dict[str, Any], index_url: str) -> None:
        self._follows_dependencies = not wanted["no_deps"]
        self._tried: dict[str, set[Release]] = collections.defaultdict(set)
        self.project: Callable[[str], Project] = functools.cache(
            lambda name: Project(name, wanted["installed"].get(name), index_url, wanted["pre"])
        )

    def identify(self, requirement_or_candidate: _Need | _Candidate) -> Key:
        return requirement_or_candidate.name, requirement_or_candidate.extra

    def get_preference(self, identifier: Key, information: Mapping[Key, Iterable[Any]], **_: object) -> Any:
        """What the user named comes first, so that it gets its newest release and its dependencies give way."""
        return all(parent is not None for _, parent in information[identifier]), not identifier[1], identifier

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterable[_Need]],
        incompatibilities: Mapping[Key, Iterable[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        name, extra = identifier
        needs = [need for key in {identifier, (name, "")} for need in requirements.get(key, ())]
        limit = functools.reduce(lambda both, need: both & need.limit, needs, SpecifierSet())
        ruled_out = {candidate.release for candidate in incompatibilities[identifier]}
        releases = self.project(name).releases
        return lambda: (_Candidate(name, extra, release) for release in releases(limit) if release not in ruled_out)

    def is_satisfied_by(self, requirement: _Need, candidate: _Candidate) -> bool:
        return bool(requirement.limit.contains(candidate.release.version, prereleases=True))

    def get_dependencies(self, candidate: _Candidate) -> list[_Need]:
        name, extra, release = candidate
        self._tried[name].add(release)
        if len(self._tried[name]) > _MOST_RELEASES_TRIED:
            raise resolvelib.ResolutionTooDeep(_MOST_RELEASES_TRIED)
        itself = [_Need(name, "", SpecifierSet(f"==={release.version}"), f"{name}[{extra}]")] if extra else []
        return itself + _needs(self.requirements(candidate), name)

    def requirements(self, candidate: _Candidate) -> list[Any]:
        name, extra, release = candidate
        if not self._follows_dependencies:
            return []
        return sorted(self.project(name).requirements(release, extra) if extra else release.requires, key=str)

    def best(self, need: _Need) -> Release | None:
        """The release that would be taken if this were the only requirement."""
        return next(self.project(need.name).releases(need.limit), None)


class _Reporter(resolvelib.BaseReporter):  # type: ignore[misc]
    """Keeps the first conflicts. They are about the newest releases, which are the ones that the user means."""

    def __init__(self) -> None:
        # By the package whose release was turned down for it, in the order in which they came.
        self.conflicts: dict[str, list[_Need]] = {}
        # Each package that a release of another has asked for, and those others.
        self.parents: dict[str, set[str]] = collections.defaultdict(set)

    def adding_requirement(self, requirement: _Need, parent: object) -> None:
        self.parents[requirement.name].add(requirement.parent)

    def rejecting_candidate(self, criterion: Any, candidate: _Candidate) -> None:
        self.conflicts.setdefault(candidate.name, list(criterion.iter_requirement()))

    def conflicts_under(self, name: str) -> Iterator[_Need]:
        """The requirements that were in conflict for a package, or for any that it led to."""
        family = {name}
        while more := {child for child, parents in self.parents.items() if parents & family} - family:
            family |= more
        return (need for rejected, needs in self.conflicts.items() if rejected in family for need in needs)


def _explain(needs: list[_Need], provider: _Provider) -> str:
    for need in needs:
        if provider.best(need) is None:
            return f"cannot install {need}: {provider.project(need.name).explain_absence()}"
    sides = " and ".join(dict.fromkeys(str(need) for need in needs if need.limit))
    return f"the requirements conflict: no release that runs here suits {sides}"


def _notes(needs: list[_Need], chosen: dict[str, Release], provider: _Provider, reporter: _Reporter) -> Iterator[str]:
    """What the user might not expect of the packages that they named."""
    for need in needs:
        if advice := ask("advice", name=need.name)[0]:
            yield f"{advice}."
        best, version = provider.best(need), chosen[need.name].version
        if best and best.version != version:
            dead_ends = (other for other in reporter.conflicts_under(need.name) if provider.best(other) is None)
            if dead_end := next(dead_ends, None):
                yield f"{need.name} {version} was installed and not {best.version}, as {dead_end} cannot run here."


def resolve(wanted: dict[str, Any], index_url: str | None) -> None:
    try:
        requirements = [Requirement(text) for text in wanted["requirements"]]
    except InvalidRequirement as error:
        raise ValueError(f"not a requirement such as 'tabulate>=0.9': {error}") from None
    requirements = [each for each in requirements if each.marker is None or each.marker.evaluate({"extra": ""})]
    needs = _needs(requirements)
    provider, reporter = _Provider(wanted, index_url or package_index.DEFAULT_INDEX_URLS[0]), _Reporter()
    try:
        candidates = resolvelib.Resolver(provider, reporter).resolve(needs, _MOST_ROUNDS).mapping.values()
    except resolvelib.ResolutionImpossible as failure:
        # The first conflict may have been overcome. Among the last one's causes, the newest releases come first.
        raise ValueError(_explain([cause.requirement for cause in failure.causes], provider)) from None
    except resolvelib.ResolutionTooDeep:
        latest_first = [need for needs in reversed(reporter.conflicts.values()) for need in needs]
        raise ValueError(_explain(latest_first, provider)) from None

    chosen = {candidate.name: candidate.release for candidate in candidates if not candidate.extra}
    try:
        hashes = {name: release.download() for name, release in chosen.items()}
    except OSError as error:
        raise ValueError(error.strerror) from None
    requirements += [each for candidate in candidates for each in provider.requirements(candidate)]
    answer = {
        "wheels": [
            {"name": n, "version": chosen[n].version, "sha256": sha256} for n, sha256 in hashes.items() if sha256
        ],
        "urls": [each.url for each in requirements if each.url],
        "notes": list(_notes(needs, chosen, provider, reporter)),
    }
    host.report("payload", json.dumps(answer).encode(), size=None)
