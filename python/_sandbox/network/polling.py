"""Makes `select` and `selectors` work on this package's sockets and pipes, letting other threads run during a wait.

Regular files are always ready, as on any system.
"""

import math
import select
import selectors
import time
from collections.abc import Iterable
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any

from .. import fibers
from . import links


def _is_ready(item: Any, event: int) -> bool:
    return bool(links.readiness(item if isinstance(item, int) else item.fileno(), event))


def _select(readers: Iterable[Any], writers: Iterable[Any], _: object, timeout: float | None = None, /) -> Any:
    readers, writers = list(readers), list(writers)
    deadline, pause = math.inf if timeout is None else time.monotonic() + timeout, 0.0
    while True:
        fibers.park(pause)
        ready = [r for r in readers if _is_ready(r, EVENT_READ)], [w for w in writers if _is_ready(w, EVENT_WRITE)]
        if any(ready) or (pause := deadline - time.monotonic()) <= 0:
            return *ready, []


def install() -> None:
    # Libraries that find no `poll` use `select`.
    del vars(select)["poll"], vars(selectors)["PollSelector"]
    vars(select)["select"] = _select
    selector: Any = selectors.SelectSelector
    selector._select = staticmethod(_select)
    vars(selectors)["DefaultSelector"] = selector
