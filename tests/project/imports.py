"""Which source files import which, read from Rust's `use` declarations and JavaScript's `import` statements."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path


def flatten(tree):
    """The paths in a `use` tree: `a::{b, c::d}` gives (a, b) and (a, c, d)."""
    while (expanded := re.sub(r"([\w:]+)::\{([^{}]*)\}", distribute, tree)) != tree:
        tree = expanded
    paths = [path.split()[0].removesuffix("::self") for path in tree.split(",") if path.strip()]
    return [tuple(path.split("::")) for path in paths]


def distribute(match):
    return ",".join(f"{match[1]}::{item.strip()}" for item in match[2].split(",") if item.strip())


def rust_imports(source):
    """By file, the files that define what it imports, seen through the re-exports of each `mod.rs`."""
    files = {}
    for path in source.rglob("*.rs"):
        parts = path.relative_to(source).with_suffix("").parts
        files[parts[:-1] if parts[-1] in ("mod", "main") else parts] = path

    def absolute(module, path):
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            return absolute(module[:-1], path[1:]) if path[1] == "super" else module[:-1] + path[1:]
        return module + path if (*module, path[0]) in files else None

    def uses(module, visibility):
        trees = re.findall(rf"^{visibility}use ([^;]+);", files[module].read_text(), flags=re.MULTILINE)
        return [found for tree in trees for path in flatten(tree) if (found := absolute(module, path))]

    def definition(path):
        module = next(path[:length] for length in range(len(path), -1, -1) if path[:length] in files)
        name = path[len(module) : len(module) + 1]
        passed_on = [found for found in uses(module, r"(?:pub\S* )?") if found[-1:] == name]
        return definition(passed_on[0]) if passed_on else files[module]

    return {path: {definition(found) for found in uses(module, "")} - {path} for module, path in files.items()}


def javascript_imports(source):
    def imported(path):
        names = re.findall(r'(?:from|^import) "(\.[^"]+\.js)"', path.read_text(), flags=re.MULTILINE)
        return {(path.parent / name).resolve() for name in names}

    return {path: imported(path) for path in source.rglob("*.js")}


def circle_among_entries(folder: Path, imports):
    """Names the files and subfolders of `folder` that import one another in a circle, if any do."""
    graph = defaultdict(set)
    for importer, imported in imports.items():
        for target in imported:
            if importer.is_relative_to(folder) and target.is_relative_to(folder):
                start, end = (path.relative_to(folder).parts[0] for path in (importer, target))
                graph[start] |= {end} - {start}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None
