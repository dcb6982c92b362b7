"""Turns the output of `cargo metadata` into the licence texts of all those crates, each text once."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

LICENCE_FILE = re.compile(r"(?i)licen[cs]e|copying|copyright|notice")


def main() -> None:
    metadata = json.load(sys.stdin)
    used = {node["id"] for node in metadata["resolve"]["nodes"]} - set(metadata["workspace_members"])
    holders: dict[str, list[str]] = defaultdict(list)
    for crate in (crate for crate in metadata["packages"] if crate["id"] in used):
        folder = Path(crate["manifest_path"]).parent
        files = sorted(path for path in folder.rglob("*") if LICENCE_FILE.match(path.name) and path.is_file())
        texts = dict.fromkeys(path.read_text(errors="replace").strip() for path in files if path.suffix != ".rs")
        for text in texts or [f"Under {crate['license']}. The text is at {crate['repository']}"]:
            holders[text].append(f"{crate['name']} {crate['version']}")
    for text, crates in holders.items():
        print("=" * 80, ", ".join(crates), "-" * 80, text, "", sep="\n")


if __name__ == "__main__":
    main()
