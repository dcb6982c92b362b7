"""Checks that `cargo install` yields a program that runs Python from an unrelated folder, both from git and from the
packaged crate. Each is a build of its own. Run it with benches/run installs.
"""

import shutil
import tempfile
from pathlib import Path

from harness import command
from harness.builds import QUICK, checkout

INSTALL = ["cargo", "install", "--locked", "--config", QUICK]


def check(root: Path) -> None:
    done = command("run", "-c", "print(6 * 7)", binary=root / "bin/pyodide-mcp", cwd=root)
    assert (done.stdout, done.stderr) == ("42\n", ""), done
    print(f"installed from {root.name}, it runs Python")


def main(folder: Path) -> None:
    with checkout(folder) as build:
        build(*INSTALL, "--git", build.source.as_uri(), "--root", folder / "git", cwd=folder)
        check(folder / "git")

        build("cargo", "package", "--locked", "--no-verify")
        [crate] = build.target.glob("package/*.crate")
        assert crate.stat().st_size < 1 << 20
        build("tar", "xzf", crate, cwd=folder)
        build(*INSTALL, "--path", crate.stem, "--root", folder / "crate", cwd=folder)
        shutil.rmtree(folder / crate.stem)
        check(folder / "crate")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
