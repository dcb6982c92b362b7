"""`multiprocessing` and `ProcessPoolExecutor` on threads, since this interpreter cannot fork.

A "process" in this file is such a thread. Arguments are copied as if sent to a real process; globals are shared.
processes.py calls `adapt_multiprocessing` and `adapt_executor` when the user's code imports those modules.
"""

import ctypes
import importlib
import io
import itertools
import math
import pickle
import queue
import signal
import sys
import threading
import time
import types
from collections.abc import Buffer, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

from .. import threads, tracebacks


class _Shared:
    """Marks an object that `_copy` does not copy, so that every process sees the same one."""


# Code is the same in every process. The other types are the means by which processes work together.
_NOT_COPIED = (
    *(_Shared, type, types.FunctionType, types.ModuleType, io.IOBase, queue.Queue, queue.SimpleQueue, threads.Lock),
    *(type(threading.RLock()), threading.Barrier, threading.Condition, threading.Event, threading.Semaphore),
)


def _copy[T](value: T) -> T:
    """Returns the copy that a real process would receive.

    A value that cannot be pickled stays shared, as after a fork.
    """
    shared_parts: list[object] = []

    def share(part: object) -> int | None:
        if not isinstance(part, _NOT_COPIED):
            return None
        shared_parts.append(part)
        return len(shared_parts) - 1

    pickler: Any = pickle.Pickler(data := io.BytesIO())
    pickler.persistent_id = share
    try:
        pickler.dump(value)
        unpickler: Any = pickle.Unpickler(io.BytesIO(data.getvalue()))
        unpickler.persistent_load = shared_parts.__getitem__
        copy: T = unpickler.load()
    except Exception:
        return value
    return copy


def _copy_call(function: Any, args: Any, kwargs: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    return _copy(function), tuple(map(_copy, args)), {name: _copy(value) for name, value in kwargs.items()}


class _List(_Shared, list[Any]): ...


class _Dict(_Shared, dict[Any, Any]): ...


class _Namespace(_Shared, types.SimpleNamespace): ...


class _Queue(queue.Queue[Any]):
    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(_copy(item), block, timeout)

    def close(self) -> None:
        """There is no pipe to close and no thread to join."""

    join_thread = cancel_join_thread = close


class _Terminated(BaseException):
    """Raised in the thread of a process by `terminate` and `kill`."""


class _Process(threading.Thread):
    exitcode: int | None = None
    _numbers = itertools.count(1)
    _signal = 0

    def __init__(
        self,
        group: None = None,
        target: Any = None,
        name: Any = None,
        args: Any = (),
        kwargs: Any = None,
        *,
        daemon: Any = None,
    ) -> None:
        self._identity = (next(self._numbers),)
        super().__init__(group, target, name or f"Process-{self._identity[0]}", args, kwargs, daemon=daemon)

    @property
    def pid(self) -> int | None:
        return self.ident

    def start(self) -> None:
        run, state = self.run, vars(self)
        call = _copy_call(state["_target"], state["_args"], state["_kwargs"])
        state["_target"], state["_args"], state["_kwargs"] = call

        def run_to_exit() -> None:
            try:
                run()
                self.exitcode = 0
            except _Terminated:
                self.exitcode = -self._signal
            except SystemExit as request:
                self.exitcode = request.code if isinstance(request.code, int) else int(request.code is not None)
            except BaseException as error:
                self.exitcode = 1
                print(f"Process {self.name}:\n{tracebacks.render(error)}", end="", file=sys.stderr)

        state["run"] = run_to_exit
        super().start()

    def _stop_with(self, number: int) -> None:
        def stop() -> NoReturn:
            raise _Terminated

        if self.ident is not None and self.is_alive():
            self._signal = number
            threads.call_in_thread(self.ident, stop)

    def terminate(self) -> None:
        self._stop_with(int(signal.SIGTERM))

    def kill(self) -> None:
        self._stop_with(int(signal.SIGKILL))

    def close(self) -> None:
        if self.is_alive():
            raise ValueError("Cannot close a process while it is still running.")


def _current_process() -> object:
    thread = threading.current_thread()
    return thread if isinstance(thread, _Process) else sys.modules["multiprocessing.process"].current_process()


def _active_children() -> list[_Process]:
    return [thread for thread in threading.enumerate() if isinstance(thread, _Process)]


def _synchronized(value: Any) -> Any:
    """Returns a shared view of a ctypes value, with the lock that `multiprocessing.Value` has."""
    lock = threading.RLock()
    members = {"get_lock": lambda _: lock, "__enter__": lambda _: lock.acquire(), "__exit__": lambda *_: lock.release()}
    kind: Any = type(type(value).__name__, (_Shared, type(value)), {**members, "get_obj": lambda self: self})
    return kind.from_buffer(value)


def _ctype(kind: Any) -> Any:
    """Returns the ctypes type for a type code, or `kind` itself if it is a type. `l` has 64 bits, as on a desktop."""
    names = "char wchar byte ubyte short ushort int uint int64 uint64 int64 uint64 float double"
    return getattr(ctypes, "c_" + names.split()["cubBhHiIlLqQfd".index(kind)]) if isinstance(kind, str) else kind


def _value(kind: Any, *args: Any, lock: object = True) -> Any:
    return _synchronized(_ctype(kind)(*args))


def _array(kind: Any, content: Any, *, lock: object = True) -> Any:
    items = [0] * content if isinstance(content, int) else list(content)
    return _synchronized((_ctype(kind) * len(items))(*items))


class _Connection(_Shared):
    """An end of a pipe. As after a fork, every process holds it until that process closes it or exits."""

    peer: _Connection

    def __init__(self) -> None:
        self._incoming = _Queue()
        self._closed_by: set[object] = set()

    def _is_closed_by_others(self) -> bool:
        """Returns whether some process has closed this end, and no process but the current one still holds it."""
        processes = {sys.modules["multiprocessing.process"].current_process(), *_active_children()}
        return bool(self._closed_by) and processes - {_current_process()} <= self._closed_by

    def send(self, item: object) -> None:
        self.peer._incoming.put(item)

    def recv(self) -> Any:
        self.poll(None)
        if self._incoming.empty():
            raise EOFError
        return self._incoming.get()

    def send_bytes(self, data: Buffer) -> None:
        self.send(bytes(data))

    recv_bytes = recv

    def poll(self, timeout: float | None = 0.0) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._incoming.not_empty:
            while not (self._incoming.queue or self.peer._is_closed_by_others()):
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                # The wait is short, since a process that exits does not notify this condition.
                self._incoming.not_empty.wait(min(left, 0.05))
        return True

    def __enter__(self) -> _Connection:
        return self

    def close(self, *_: object) -> None:
        self._closed_by.add(_current_process())

    __exit__ = close


def _pipe(duplex: bool = True) -> tuple[_Connection, _Connection]:
    one, other = _Connection(), _Connection()
    one.peer, other.peer = other, one
    return one, other


def _adapt_pools(module: Any) -> None:
    """Gives both kinds of pool queues in memory, in place of pipes."""

    def setup_queues(pool: Any) -> None:
        module.ThreadPool._setup_queues(pool)
        # A task is its job, its index, a function, and that function's arguments.
        pool._quick_put = lambda task: pool._inqueue.put(task and (*task[:2], *_copy_call(*task[2:])))

    module.Pool._setup_queues = setup_queues
    module.Pool._wrap_exception = False
    module.Pool._help_stuff_finish = staticmethod(module.ThreadPool._help_stuff_finish)
    # `maxtasksperchild` is ignored, as replacing a thread frees nothing.
    module.Pool._maxtasksperchild = property(lambda _: None, lambda *_: None)
    for kind in (module.Pool, module.ThreadPool):
        kind._get_sentinels = kind._get_worker_sentinels = staticmethod(lambda *_: [])
        kind._wait_for_updates = staticmethod(lambda _sentinels, notifier: notifier.get())


class _Manager(types.SimpleNamespace):
    def __init__(self) -> None:
        super().__init__(_FACTORIES, list=_List, dict=_Dict, Namespace=_Namespace)
        # A manager's values are Python's, whatever the type code.
        self.Value = lambda _kind, value, lock=True: _Namespace(value=value)
        self.Pool = sys.modules["multiprocessing"].Pool

    def __enter__(self) -> _Manager:
        return self

    def shutdown(self, *_: object) -> None:
        """There is no server process to stop."""

    __exit__ = start = shutdown


_FACTORIES: dict[str, Any] = {
    **{
        name: getattr(threading, name)
        for name in ["Barrier", "BoundedSemaphore", "Condition", "Event", "Lock", "RLock", "Semaphore"]
    },
    **dict.fromkeys(["Queue", "JoinableQueue", "SimpleQueue"], _Queue),
    "Value": _value,
    "Array": _array,
    "Pipe": _pipe,
    "Manager": _Manager,
    "Process": _Process,
    "RawValue": _value,
    "RawArray": _array,
    "current_process": _current_process,
    "active_children": _active_children,
}


def adapt_multiprocessing(multiprocessing: Any) -> None:
    vars(multiprocessing).update(_FACTORIES)
    _adapt_pools(importlib.import_module("multiprocessing.pool"))
    contexts = multiprocessing.context
    for context in (contexts.BaseContext, *contexts.BaseContext.__subclasses__()):
        for name, factory in _FACTORIES.items():
            setattr(context, name, staticmethod(factory))


class ProcessPoolExecutor(ThreadPoolExecutor):
    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Any = None,
        initargs: Any = (),
        **_: object,
    ) -> None:
        super().__init__(max_workers, initializer=initializer, initargs=initargs)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        fn, args, kwargs = _copy_call(fn, args, kwargs)
        return super().submit(fn, *args, **kwargs)


def adapt_executor(module: Any) -> None:
    module.ProcessPoolExecutor = ProcessPoolExecutor
