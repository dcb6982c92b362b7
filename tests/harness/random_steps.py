"""A model of a folder, and random changes to it as code. The property test and benches/undo_kills.py share it."""

import itertools
import os
import random
from dataclasses import dataclass, field, replace

UMASK = os.umask(0o022)
os.umask(UMASK)
PRELUDE = """import os, shutil
os.chdir('/mnt/data')
def write(path, mode, offset, unit, count):
    with open(path, mode) as file:
        file.seek(offset)
        file.write(unit * count)
"""
NAMES = ["a", "b", "c", "d e", "é"]
# These lie on both sides of the journal's limits: a block, a run of bytes in `data`, and a file that is hashed whole.
SIZES = [1, 7, 300, 4096, 5000, 70_000, 1_200_000]
identities = itertools.count()


@dataclass(frozen=True)
class Node:
    """A file, or with `content` None a folder. Its identity stays the same when it is moved or changed."""

    content: bytes | None
    mode: int
    identity: int = field(default_factory=lambda: next(identities))


def expected_tree(nodes):
    return {path: (node.content, node.mode) for path, node in nodes.items()}


class RandomStep:
    """Makes `count` random changes to a copy of `before`, which maps paths to nodes."""

    def __init__(self, rng: random.Random, before, count):
        self.rng, self.before, self.after, self.lines = rng, before, dict(before), []
        # The identities of the files that the step changes, deletes or moves by name.
        self.touched = set()
        changes = [self.create, self.create, self.make_folder, self.write, self.write, self.write, self.truncate]
        changes += [self.delete, self.rename, self.rename, self.replace_atomically, self.set_mode]
        while len(self.lines) < count:
            rng.choice(changes)()

    @property
    def code(self):
        return "\n".join(self.lines)

    def pick(self, is_folder):
        paths = sorted(path for path, node in self.after.items() if (node.content is None) == is_folder)
        return self.rng.choice(paths) if paths else None

    def any_path(self):
        folder = self.pick(is_folder=True) if self.rng.random() < 0.6 else None
        return (f"{folder}/" if folder else "") + self.rng.choice(NAMES)

    def within(self, path):
        return [other for other in self.after if other == path or other.startswith(f"{path}/")]

    def put(self, path, node):
        self.touched |= {node.identity, self.after.get(path, node).identity}
        self.after[path] = node

    def write_bytes(self, path, mode, offset=0):
        unit, size = self.rng.randbytes(3), self.rng.choices(SIZES, [4, 4, 4, 2, 2, 2, 1])[0]
        self.lines.append(f"write({path!r}, {mode!r}, {offset}, {unit!r}, {size // 3 + 1})")
        return unit * (size // 3 + 1)

    def create(self):
        if (path := self.any_path()) not in self.after:
            self.put(path, Node(self.write_bytes(path, "xb"), 0o666 & ~UMASK))

    def make_folder(self):
        if (path := self.any_path()) not in self.after:
            self.lines.append(f"os.mkdir({path!r})")
            self.put(path, Node(None, 0o777 & ~UMASK))

    def write(self):
        if path := self.pick(is_folder=False):
            old, mode = self.after[path].content, self.rng.choice(["wb", "ab", "r+b"])
            offset = {"wb": 0, "ab": len(old), "r+b": self.rng.randrange(len(old) + 50)}[mode]
            new = self.write_bytes(path, mode, offset)
            rest = b"" if mode == "wb" else old[offset + len(new) :]
            self.put(path, replace(self.after[path], content=old[:offset].ljust(offset, b"\0") + new + rest))

    def truncate(self):
        if path := self.pick(is_folder=False):
            old = self.after[path].content
            size = self.rng.choice([len(old) // 2 if old else 1, len(old) + 9])
            self.lines.append(f"os.truncate({path!r}, {size})")
            self.put(path, replace(self.after[path], content=old[:size].ljust(size, b"\0")))

    def delete(self):
        is_folder = self.rng.random() < 0.2
        if path := self.pick(is_folder):
            self.lines.append(f"{'shutil.rmtree' if is_folder else 'os.remove'}({path!r})")
            self.touched |= {self.after.pop(inner).identity for inner in self.within(path)}

    def rename(self):
        is_folder = self.rng.random() < 0.3
        source, target = self.pick(is_folder), self.any_path()
        is_taken = target in self.after and (is_folder or self.after[target].content is None)
        if source and not is_taken and not f"{target}/".startswith(f"{source}/"):
            self.lines.append(f"os.replace({source!r}, {target!r})")
            self.put(target, self.after.pop(source))
            self.after |= {target + inner[len(source) :]: self.after.pop(inner) for inner in self.within(source)}

    def replace_atomically(self):
        if path := self.pick(is_folder=False):
            self.put(path, Node(self.write_bytes("temporary", "wb"), 0o666 & ~UMASK))
            self.lines.append(f"os.replace('temporary', {path!r})")

    def set_mode(self):
        is_folder = self.rng.random() < 0.3
        if path := self.pick(is_folder):
            modes = [0o700, 0o750, 0o755] if is_folder else [0o600, 0o640, 0o644]
            mode = self.rng.choice([mode for mode in modes if mode != self.after[path].mode])
            self.lines.append(f"os.chmod({path!r}, {mode:#o})")
            self.put(path, replace(self.after[path], mode=mode))
