"""The layout that docs/architecture.md describes, read from the source."""

import re
from pathlib import Path

import pytest
from imports import circle_among_entries, javascript_imports, rust_imports

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src"

# Each imports only from those after it, and from the leaves.
LAYERS = [
    "main",
    "golden",
    "cli",
    "transport",
    "tools",
    "session",
    "persist",
    "pool",
    "broker",
    "image",
    "process",
    "guest",
]
# These import only one another.
LEAVES = [
    "assets",
    "blocking",
    "cache",
    "clients",
    "config",
    "crypto",
    "metrics",
    "os",
    "picture",
    "random",
    "stderr",
    "text",
    "wire",
    "zone",
]
# The last three hold no state and no setting of the server's.
SHARED_WITH_GUESTS = ["os", "wire", "assets", "crypto", "zone"]
SETTINGS = re.compile(r"\bclap\b|\benv::(var|vars|var_os|vars_os|temp_dir|home_dir)\b|\bdirs::|\bfrom_env\(")

FILES = sorted(str(path.relative_to(SOURCE)) for path in SOURCE.rglob("*.rs"))


def part_of(file):
    return Path(file).parts[0].removesuffix(".rs")


def code_of(file):
    return re.sub(r"^\s*//.*", "", (SOURCE / file).read_text(), flags=re.MULTILINE)


def imported_parts(file, code):
    """The top-level modules that `code` names, from the crate's root or by climbing to it."""
    path = Path(file)
    depth = len(path.parts) - (path.name in ("mod.rs", "main.rs"))
    climbing = "super::" * depth
    # A module of tests at the end of a file is one level deeper.
    code = code.replace("use super::*;", "")
    roots = "crate::" + (f"|(?<!super::){climbing}" if depth else "")
    found = set()
    for single, group in re.findall(rf"(?:{roots})(?:(\w+)|\{{([^;]*)\}};)", code):
        outermost = re.sub(r"\{[^{}]*\}", "", group)
        found |= {single} if single else set(re.findall(r"(?:^|,)\s*(\w+)", outermost))
    return found - {part_of(file)}


def allowed_for(part):
    if part == "guest":
        return set(SHARED_WITH_GUESTS)
    # Only the program's entry starts a guest's code. The server's side talks to it through wire/.
    below = [layer for layer in LAYERS[LAYERS.index(part) + 1 :] if layer != "guest"] if part in LAYERS else []
    return {*below, *LEAVES, *(["guest"] if part == "main" else [])}


def test_every_module_has_a_place():
    assert {part_of(file) for file in FILES} == {*LAYERS, *LEAVES}


def test_imports_run_one_way():
    wrong = {file: imported_parts(file, code_of(file)) - allowed_for(part_of(file)) for file in FILES}
    assert {file: parts for file, parts in wrong.items() if parts} == {}


@pytest.mark.parametrize(
    "code",
    [
        "use crate::session::Call;",
        "use crate::{wire::{Order, Task}, session};",
        "let call = crate::session::Call::new();",
        "use super::super::session::Call;",
    ],
)
def test_control_an_upward_import_is_seen(code):
    assert imported_parts("broker/files.rs", code) - allowed_for("broker") == {"session"}


@pytest.mark.parametrize("part", ["src/broker", "src/cli", "src/pool", "js"])
def test_no_imports_run_in_a_circle(part):
    imports = javascript_imports(ROOT / "js") if part == "js" else rust_imports(SOURCE)
    folders = [ROOT / part, *(path for path in (ROOT / part).rglob("*") if path.is_dir())]
    circles = {str(folder.relative_to(ROOT)): circle_among_entries(folder, imports) for folder in folders}
    assert {folder: circle for folder, circle in circles.items() if circle} == {}


def test_control_a_circle_through_a_reexport_is_seen(tmp_path):
    files = {"main.rs": "", "a/mod.rs": "pub use b::B;", "a/b.rs": "use crate::{a::{c::C}};", "a/c.rs": "use super::B;"}
    (tmp_path / "a").mkdir()
    for name, code in files.items():
        (tmp_path / name).write_text(code)
    assert set(circle_among_entries(tmp_path / "a", rust_imports(tmp_path))) == {"b.rs", "c.rs"}


def test_no_folder_has_many_files():
    folders = [
        path for top in ("src", "js", "tests") for path in (ROOT / top).glob("**/") if path.name != "__pycache__"
    ]
    counts = {str(folder.relative_to(ROOT)): sum(path.is_file() for path in folder.iterdir()) for folder in folders}
    assert {folder: count for folder, count in counts.items() if count > 16} == {}


def test_only_cli_reads_flags_and_the_environment():
    assert {part_of(file) for file in FILES if SETTINGS.search(code_of(file))} == {"cli"}


def test_the_manual_lists_the_layers_in_order():
    layout = (ROOT / "docs/architecture.md").read_text().split("## Layout")[1].split("\n## ")[0]
    listed = re.findall(r"^\| `src/(\w+)(?:/|\.rs)`", layout, flags=re.MULTILINE)
    assert [part for part in listed if part in LAYERS] == LAYERS[1:]


def test_pythons_version_is_named_by_the_lock_file_alone(serve):
    major, minor = serve().stdio.initialize().ok("import sys; print(*sys.version_info[:2])").split()
    version = re.compile(rf"(?i)python[ -]?(version )?{major}\.?{minor}|\"{major}\.{minor}")
    sources = [*ROOT.glob("build/*.rs"), *SOURCE.rglob("*.rs"), *ROOT.glob("js/**/*.js"), *ROOT.glob("python/**/*.py")]
    assert [str(path.relative_to(ROOT)) for path in sources if version.search(path.read_text())] == []
