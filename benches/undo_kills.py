"""Kills the server at random moments among steps, undos and redos. The command line must then take back every step."""

import argparse
import contextlib
import random
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

from harness import Server, command
from harness.clients import Reply
from harness.folders import tree
from harness.random_steps import PRELUDE, Node, RandomStep, expected_tree

LONGEST_ROUND_SECONDS = 0.5


def fill(folder: Path, rng: random.Random) -> dict[str, Node]:
    """Makes the user's own files, and returns their model."""
    nodes = {"kept": Node(None, 0o755)}
    nodes |= {f"kept/{number}": Node(rng.randbytes(10**number), 0o640) for number in range(7)}
    for path, node in nodes.items():
        (folder / path).mkdir(parents=True) if node.content is None else (folder / path).write_bytes(node.content)
        (folder / path).chmod(node.mode)
    return nodes


def call(server: Server, tool: str, **arguments: object) -> bool:
    """Returns False if the server was killed before it replied."""
    client = server.stdio
    with contextlib.suppress(OSError):
        inbox = client.inbox[client.start_call(tool, **arguments)]
        while inbox.empty() and client.reader.is_alive():
            client.reader.join(0.001)
        if not inbox.empty():
            reply = Reply(inbox.get())
            assert not reply.is_error, reply
            return True
    return False


def work_until_killed(server: Server, rng: random.Random, nodes: dict[str, Node]) -> tuple[str, list[RandomStep]]:
    """Returns the action that the kill fell in, and the steps that may be in effect, wholly or in part."""
    steps: list[RandomStep] = []
    while True:
        steps.append(step := RandomStep(rng, nodes, rng.randint(1, 25)))
        if not call(server, "run_python", code=step.code):
            return "step", steps
        nodes = step.after
        for action in ["undo", "redo"] if rng.random() < 0.3 else []:
            if not call(server, "manage_session", action=action):
                return action, steps


def run_round(seed: int) -> tuple[str, bool]:
    """Returns the action that the kill fell in, and whether it left the files between two steps' states."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as root:
        data, env = Path(root, "data"), {"XDG_DATA_HOME": Path(root, "home")}
        nodes = fill(data, rng)
        with Server("--no-warm-up", cwd=root, env=env) as server:
            server.stdio.ok(PRELUDE)
            threading.Timer(rng.uniform(0, LONGEST_ROUND_SECONDS), server.process.kill).start()
            action, steps = work_until_killed(server, rng, nodes)
            server.process.wait()
        states = [expected_tree(step.before) for step in steps]
        is_torn = tree(data) not in [*states, expected_tree(steps[-1].after)]
        while (undone := command("undo", "--yes", env=env)).returncode == 0:
            assert tree(data) in states, f"seed {seed}: an undo gave a state that no step began with"
        assert "No such step" in undone.stderr, f"seed {seed}, killed in {action}: {undone.stderr}"
        assert tree(data) == states[0], f"seed {seed}: the folder is not as it was"
    return action, is_torn


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="that of the first round")
    options = parser.parse_args()
    rounds = [run_round(options.seed + number) for number in range(options.kills)]
    print(f"Every step was taken back after each of {len(rounds)} kills.")
    print(f"They fell in: {dict(Counter(action for action, _ in rounds))}")
    print(f"{sum(is_torn for _, is_torn in rounds)} left the files half-changed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
