"""Chooses a release of each package to install, with resolvelib as pip does.

`main` runs this module for src/pool/packages/resolver.rs, in a guest that has run no user's code. Importing this module
needs micropip and resolvelib.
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
from .releases import Project, Release, ask_server

# Each release that is tried may cost a download, and a far older one is seldom what the user wants.
_MAX_RELEASES_TRIED = 30
_MAX_ROUNDS = 2000

# A package's name, and one of its extras or "". As in pip, an extra counts as a package that needs the plain package.
type Key = tuple[str, str]


class _Constraint(NamedTuple):
    """A requirement as resolvelib sees it: a package or one of its extras, and the allowed versions."""

    name: str
    extra: str
    specifier: Any
    # The package that has this requirement, or "" if the requirement is the user's.
    parent: str = ""

    def __str__(self) -> str:
        return f"{self.name}{self.specifier}" + (f" (which {self.parent} needs)" if self.parent else "")


class _Candidate(NamedTuple):
    """A release that resolvelib may choose for a package or for one of its extras."""

    name: str
    extra: str
    release: Release


def _to_constraints(requirements: Iterable[Any], parent: str = "") -> list[_Constraint]:
    """Returns a constraint for each requirement and for each of its extras. Skips requirements that give a URL."""
    return [
        _Constraint(canonicalize_name(each.name), extra, each.specifier, parent)
        for each in requirements
        if not each.url
        for extra in ["", *sorted(map(canonicalize_name, each.extras))]
    ]


class _Provider(resolvelib.AbstractProvider):  # type: ignore[misc]
    """Answers resolvelib's questions about releases and their dependencies."""

    def __init__(self, wanted: dict[str, Any], index_url: str) -> None:
        self._follows_dependencies = not wanted["no_deps"]
        self._tried: dict[str, set[Release]] = collections.defaultdict(set)
        self.project: Callable[[str], Project] = functools.cache(
            lambda name: Project(name, wanted["installed"].get(name), index_url, wanted["pre"])
        )

    def identify(self, requirement_or_candidate: _Constraint | _Candidate) -> Key:
        return requirement_or_candidate.name, requirement_or_candidate.extra

    def get_preference(self, identifier: Key, information: Mapping[Key, Iterable[Any]], **_: object) -> Any:
        """Puts packages that the user named first, so they get their newest releases and their dependencies adapt."""
        return all(parent is not None for _, parent in information[identifier]), not identifier[1], identifier

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterable[_Constraint]],
        incompatibilities: Mapping[Key, Iterable[_Candidate]],
    ) -> Callable[[], Iterator[_Candidate]]:
        name, extra = identifier
        constraints = [constraint for key in {identifier, (name, "")} for constraint in requirements.get(key, ())]
        specifier = functools.reduce(lambda both, constraint: both & constraint.specifier, constraints, SpecifierSet())
        ruled_out = {candidate.release for candidate in incompatibilities[identifier]}
        releases = self.project(name).releases
        return lambda: (_Candidate(name, extra, release) for release in releases(specifier) if release not in ruled_out)

    def is_satisfied_by(self, requirement: _Constraint, candidate: _Candidate) -> bool:
        return bool(requirement.specifier.contains(candidate.release.version, prereleases=True))

    def get_dependencies(self, candidate: _Candidate) -> list[_Constraint]:
        name, extra, release = candidate
        self._tried[name].add(release)
        if len(self._tried[name]) > _MAX_RELEASES_TRIED:
            raise resolvelib.ResolutionTooDeep(_MAX_RELEASES_TRIED)
        plain_package = (
            [_Constraint(name, "", SpecifierSet(f"==={release.version}"), f"{name}[{extra}]")] if extra else []
        )
        return plain_package + _to_constraints(self.requirements(candidate), name)

    def requirements(self, candidate: _Candidate) -> list[Any]:
        """Returns the requirements that a candidate declares, or none if dependencies are not being followed."""
        name, extra, release = candidate
        if not self._follows_dependencies:
            return []
        return sorted(self.project(name).requirements(release, extra) if extra else release.requires, key=str)

    def best_release(self, constraint: _Constraint) -> Release | None:
        """Returns the release that would be chosen if `constraint` were the only one, or `None` if none fits."""
        return next(self.project(constraint.name).releases(constraint.specifier), None)


class _Reporter(resolvelib.BaseReporter):  # type: ignore[misc]
    """Records each package's first conflict, which is about the newest release, the one that the user means."""

    def __init__(self) -> None:
        # The conflicting constraints, by the package whose release they ruled out, in the order of the conflicts.
        self.conflicts: dict[str, list[_Constraint]] = {}
        # By package: the packages whose releases have required it.
        self.parents: dict[str, set[str]] = collections.defaultdict(set)

    def adding_requirement(self, requirement: _Constraint, parent: object) -> None:
        self.parents[requirement.name].add(requirement.parent)

    def rejecting_candidate(self, criterion: Any, candidate: _Candidate) -> None:
        self.conflicts.setdefault(candidate.name, list(criterion.iter_requirement()))

    def conflicts_under(self, name: str) -> Iterator[_Constraint]:
        """Returns the constraints that were in conflict for a package, or for any direct or indirect dependency."""
        descendants = {name}
        while more := {child for child, parents in self.parents.items() if parents & descendants} - descendants:
            descendants |= more
        return (
            constraint
            for rejected, constraints in self.conflicts.items()
            if rejected in descendants
            for constraint in constraints
        )


def _explain_failure(constraints: list[_Constraint], provider: _Provider) -> str:
    """Returns the error message for constraints that could not all be met."""
    for constraint in constraints:
        if provider.best_release(constraint) is None:
            return f"cannot install {constraint}: {provider.project(constraint.name).explain_absence()}"
    conflicting = " and ".join(dict.fromkeys(str(constraint) for constraint in constraints if constraint.specifier))
    return f"the requirements conflict: no release that runs here suits {conflicting}"


def _notes(
    constraints: list[_Constraint], chosen: dict[str, Release], provider: _Provider, reporter: _Reporter
) -> Iterator[str]:
    """Yields notes on what the user might not expect of the packages that the user named."""
    for constraint in constraints:
        if advice := ask_server("advice", name=constraint.name)[0]:
            yield f"{advice}."
        best, version = provider.best_release(constraint), chosen[constraint.name].version
        if best and best.version != version:
            unsatisfiable = (
                other for other in reporter.conflicts_under(constraint.name) if provider.best_release(other) is None
            )
            if blocker := next(unsatisfiable, None):
                yield f"{constraint.name} {version} was installed and not {best.version}, as {blocker} cannot run here."


def resolve(wanted: dict[str, Any], index_url: str | None) -> None:
    """Resolves `wanted`, has the server download the wheels, and reports them. Raises `ValueError` on failure.

    The argument and the report are `PackageRequest` and `Resolution` in src/wire/.
    """
    try:
        requirements = [Requirement(text) for text in wanted["requirements"]]
    except InvalidRequirement as error:
        raise ValueError(f"not a requirement such as 'tabulate>=0.9': {error}") from None
    requirements = [each for each in requirements if each.marker is None or each.marker.evaluate({"extra": ""})]
    constraints = _to_constraints(requirements)
    provider, reporter = _Provider(wanted, index_url or package_index.DEFAULT_INDEX_URLS[0]), _Reporter()
    try:
        candidates = resolvelib.Resolver(provider, reporter).resolve(constraints, _MAX_ROUNDS).mapping.values()
    except resolvelib.ResolutionImpossible as failure:
        # The first conflict may have been overcome. Among the last conflict's causes, the newest releases come first.
        raise ValueError(_explain_failure([cause.requirement for cause in failure.causes], provider)) from None
    except resolvelib.ResolutionTooDeep:
        latest_first = [
            constraint for constraints in reversed(reporter.conflicts.values()) for constraint in constraints
        ]
        raise ValueError(_explain_failure(latest_first, provider)) from None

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
        "notes": list(_notes(constraints, chosen, provider, reporter)),
    }
    host.report("payload", json.dumps(answer).encode(), size=None)
