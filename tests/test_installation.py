"""Each of a release's files runs Python from an unrelated folder. benches/installs.py tries `cargo install`."""

import hashlib
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, Server, command
from harness.builds import QUICK, checkout

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    with checkout(tmp_path_factory.mktemp("build")) as run:
        yield run


def assert_runs_python(binary, folder):
    done = command("run", "-c", "print(6 * 7)", binary=binary, cwd=folder)
    assert (done.stdout, done.stderr) == ("42\n", "")


def test_the_wheel_the_archive_and_the_bundle_each_run(build, tmp_path):
    (build.source.parent / ".cargo").mkdir()
    shutil.copy(QUICK, build.source.parent / ".cargo/config.toml")
    build("scripts/package", tmp_path)
    [wheel], [archive] = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    notices = {"LICENSE", "NOTICE.md", "LICENSE-THIRD-PARTY.txt"}
    assert notices <= {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}

    uvx = [Path(sys.executable).with_name("uvx"), "--offline", "--python", sys.executable, "--from", wheel]
    with Server(launcher=uvx, binary="pyodide-mcp", cwd=tmp_path, env={"HOME": tmp_path}) as server:
        assert server.stdio.initialize().ok("6 * 7") == "42"

    build("tar", "xzf", archive, cwd=tmp_path)
    assert notices | {"_pyodide-mcp"} <= {path.name for path in tmp_path.glob("pyodide-mcp-*/**/*")}
    assert_runs_python(next(tmp_path.glob("pyodide-mcp-*/pyodide-mcp")), tmp_path)

    mcpb = ["env", f"PATH={ROOT / 'node_modules/.bin'}:{os.environ['PATH']}"]
    build(*mcpb, sys.executable, "scripts/bundle.py", tmp_path, "example/pyodide-mcp")
    [bundle], unpacked = tmp_path.glob("*.mcpb"), tmp_path / "unpacked"
    [package] = json.loads((tmp_path / "server.json").read_text())["packages"]
    assert package["identifier"].endswith(f"/{bundle.name}")
    assert package["fileSha256"] == hashlib.sha256(bundle.read_bytes()).hexdigest()
    build(*mcpb, "mcpb", "unpack", bundle, unpacked)
    manifest = (unpacked / "manifest.json").read_text()
    manifest = manifest.replace("${__dirname}", str(unpacked)).replace("${user_config.folder}", str(tmp_path / "files"))
    (tmp_path / "files").mkdir()
    (tmp_path / "files/mine").touch()
    launch = json.loads(manifest)["server"]["mcp_config"]
    with Server(*launch["args"], binary=launch["command"], cwd="/", env={"HOME": tmp_path}) as server:
        assert server.stdio.initialize().ok("import os; os.listdir('/mnt/data')") == "['mine']"
