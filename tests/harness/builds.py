"""Further builds of this crate, from a copy of its source."""

import contextlib
import os
import shutil
import subprocess

from .server import ROOT, TARGET, TOOLS

QUICK = ROOT / "tests/unoptimised.toml"


@contextlib.contextmanager
def checkout(folder):
    """Gives a function that runs a command in a new repository that holds this tree's files."""
    source = folder / "checkout/source"
    names = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True).splitlines()
    for name in filter(lambda name: (ROOT / name).exists(), names):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    # A copy, so that the dependencies are not compiled again and the binary under test is left alone.
    target = folder / "target"
    shutil.copytree(
        TARGET / "release", target / "release", ignore=shutil.ignore_patterns("incremental", "*pyodide?mcp*")
    )
    (target / "tools").symlink_to(TOOLS)

    def run(*arguments, cwd=source):
        done = subprocess.run(
            arguments, cwd=cwd, env=os.environ | {"CARGO_TARGET_DIR": str(target)}, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()

    run("git", "init", "--quiet")
    run("git", "add", ".")
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--quiet", "--message=All")
    run.source, run.target = source, target
    yield run
    shutil.rmtree(target)
